// Where the reader is. It is all in the address, so that links, reloads and Back work.

export function here() {
  const [, view, query] = location.hash.match(/^#\/([a-z-]*)\??(.*)/) ?? [];
  return { view: view || "overview", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function to(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return `#/${view}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function amended(changes) {
  const { view, query } = here();
  return to(view, { ...query, ...changes });
}

export function toId(id) {
  return to(id.includes("/") ? "workflow-node" : id.includes(".") ? "job" : "submission", { id });
}

// Has the page drawn again from what it knows, or from fresh answers.
export const redraw = () => dispatchEvent(new Event("redraw"));
export const refresh = () => dispatchEvent(new Event("refresh"));
