// Cancel, hold, release and retry.

import { h, render } from "./dom.js";
import { note } from "./parts.js";
import { refresh } from "./place.js";
import { ask } from "./pool.js";
import { capital, counted, sentence } from "./words.js";

const TOAST_MS = 8_000;
const HOLDABLE = ["waiting", "idle", "running", "suspended"];
export const LIVE = [...HOLDABLE, "held"];
const DONE = { hold: "Held", release: "Released", retry: "Requeued", cancel: "Cancelled" };
const WARNINGS = {
  job: {
    hold: "What is running is stopped, and starts afresh when it is released.",
    retry: "What has failed runs again under the same id.",
    cancel: "What has not ended is ended for good.",
  },
  workflow: {
    hold: "Nothing new starts. Jobs that are queued go on.",
    retry: "What has failed or was cancelled runs again.",
    cancel: "Its jobs and scripts are ended.",
  },
  node: {
    hold: "Its job is stopped, and starts afresh when it is released.",
    retry: "It runs again, as does all that is below it.",
    cancel: "It fails, with no POST script and no retry.",
  },
};

const dialog = document.querySelector("dialog");
const toast = document.querySelector("#toast");
let toastTimer;
addEventListener("hashchange", () => dialog.close());

export function forJobs(counts) {
  const any = (states) => states.some((state) => counts[state]);
  return { hold: any(HOLDABLE), release: any(["held"]), retry: any(["failed"]), cancel: any(LIVE) };
}

// All four are always there, so that none slips under the pointer when a state changes.
export function actions(id, kind, possible) {
  const button = (action) => {
    const onclick = () =>
      action === "release" ? act({ id, action }, kind).catch(complain) : confirm(id, kind, action);
    const props = { class: action === "cancel" && "danger", disabled: !possible[action], onclick };
    return h("button", props, capital(action));
  };
  return h("div.actions", null, Object.keys(DONE).map(button));
}

function confirm(id, kind, action) {
  const key = Symbol(); // A new form, without what was typed into the last.
  const field = (name, label, placeholder) =>
    h("label", null, label, h("input", { name, placeholder }));
  const onsubmit = (event) => {
    event.preventDefault();
    const deed = { id, action, ...Object.fromEntries(new FormData(event.target)) };
    draw({ isBusy: true });
    act(deed, kind).then(
      () => dialog.close(),
      (refusal) => draw({ refusal }),
    );
  };
  const draw = ({ isBusy, refusal }) => {
    const needs = [
      field("memory", "New memory request", "as before, or 8G"),
      field("time", "New time limit", "as before, or 2h"),
    ];
    const buttons = [
      h("button", { type: "button", onclick: () => dialog.close() }, "Go back"),
      h(
        "button.primary",
        { class: action === "cancel" && "danger", disabled: isBusy },
        `${capital(action)} it`,
      ),
    ];
    render(
      dialog,
      h(
        "form",
        { key, onsubmit },
        h(
          "h2",
          { id: "question" },
          `${capital(action)} ${kind === "job" && !id.includes(".") ? "the jobs of" : kind} ${id}?`,
        ),
        note(WARNINGS[kind][action]),
        action === "retry" && h("div.fields", null, needs),
        refusal && h("p.problem", { role: "alert" }, sentence(refusal)),
        h("div.actions", null, buttons),
      ),
    );
  };
  draw({});
  dialog.showModal();
}

async function act(deed, kind) {
  const { count, warnings } = await ask("act", deed);
  const noun = kind === "workflow" && deed.action === "retry" ? "node" : kind;
  const what = kind === "workflow" && noun === kind ? `workflow ${deed.id}` : counted(count, noun);
  const told = count ? `${DONE[deed.action]} ${what}` : `There was nothing to ${deed.action}`;
  say([told, ...warnings].join("; "));
  refresh();
}

const complain = (refusal) => say(sentence(refusal));

function say(text) {
  clearTimeout(toastTimer);
  render(toast, h("p", null, text));
  toastTimer = setTimeout(() => render(toast), TOAST_MS);
}
