// Lets the browser in, and keeps the view that the address names fresh.

import { h, render } from "./dom.js";
import { code, empty, heading, link } from "./parts.js";
import { here, to, toId } from "./place.js";
import { Refusal, ask, enter } from "./pool.js";
import { job } from "./views/job.js";
import { node, nodes } from "./views/nodes.js";
import { overview } from "./views/overview.js";
import { shares } from "./views/shares.js";
import { sources } from "./views/sources.js";
import { submission } from "./views/submission.js";
import { submissions } from "./views/submissions.js";
import { workflowNode } from "./views/workflow.js";
import { sentence } from "./words.js";

const MIN_REST_MS = 700,
  MAX_REST_MS = 10_000;
const REST_PER_LOAD = 5; // So a page leaves the pool most of its time, however slow a view is.
const QUIET_S = 2; // Readings, output and the clock move without a commit.

// A view takes the address's query, an object that it keeps for the visit, and the user. It gives
// a title, and a function that draws.
const TABS = {
  Overview: { overview },
  Jobs: { submissions, submission, job, "workflow-node": workflowNode },
  Nodes: { nodes, node },
  Shares: { shares },
  "Pilots & sites": { sources },
};

const [header, trouble, main] = ["header", "#trouble", "main"].map((one) =>
  document.querySelector(one),
);
let user = null,
  shown = null,
  subject = "";
let visit = new AbortController();

async function arrive() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token !== undefined) {
    history.replaceState(null, "", to("overview"));
    await enter(token).catch(() => {}); // The browser may have a key already.
  }
  const kept = {};
  let seen = "";
  while (!signal.aborted) {
    const beganMs = performance.now();
    const tookMs = (await load(kept, signal)) ? performance.now() - beganMs : 0;
    const restMs = Math.min(MAX_REST_MS, Math.max(MIN_REST_MS, REST_PER_LOAD * tookMs));
    await new Promise((wake) => setTimeout(wake, restMs));
    if (document.hidden || signal.aborted) return;
    seen = (
      await ask("changes", { seen, timeout_s: QUIET_S }, signal).catch(() => ({ version: "" }))
    ).version;
  }
}

// Returns whether the pool has answered.
async function load(kept, signal) {
  const { view, query } = here();
  const tab = Object.keys(TABS).find((name) => Object.hasOwn(TABS[name], view));
  let next,
    silence = null;
  try {
    user ??= await ask("whoami");
    next = tab
      ? await TABS[tab][view](query, kept, user)
      : notice("No such page", link(to("overview"), "Go to the overview"));
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    if (error.isSilence) silence = error;
    else next = error.status === 401 ? locked() : notice("Nothing to show", sentence(error));
    if (error.status === 401) user = null;
  }
  if (signal.aborted) return false;
  drawHeader(tab, silence);
  render(trouble, silence && h("p", null, sentence(silence), " This page keeps trying."));
  main.classList.toggle("stale", Boolean(silence));
  if (!next) return false;
  const before = subject;
  [shown, subject] = [next, `${view} ${here().query.id ?? query.name}`];
  document.title = `${shown.title} · qyard`;
  draw();
  if (subject !== before) scrollTo(0, 0);
  return true;
}

function draw() {
  if (!shown) return;
  render(main, h("div", { key: subject }, shown.draw()));
  shown.settle?.();
}

function notice(title, ...content) {
  return { title, draw: () => h("div.notice", null, heading(title), empty(content)) };
}

function locked() {
  return notice(
    "This page needs a new link",
    "Each link works once. Open the last one that ",
    code("qs web"),
    " has printed.",
  );
}

function drawHeader(current, silence) {
  const tab = ([name, views]) =>
    h("a", { href: to(Object.keys(views)[0]), "aria-current": name === current && "page" }, name);
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = toId(new FormData(event.target).get("id").trim());
    event.target.reset();
  };
  const finder = h("input", {
    name: "id",
    placeholder: "Go to 12, 12.3, last",
    "aria-label": "Go to a job",
    required: true,
    autocomplete: "off",
  });
  render(
    header,
    h("a.brand", { href: to("overview") }, h("img", { src: "icon.svg", alt: "" }), "qyard"),
    user && [
      h("nav", { "aria-label": "Views" }, Object.entries(TABS).map(tab)),
      h("form", { onsubmit }, finder),
      h(
        "span.user",
        {
          class: silence ? "bad" : "good",
          title: `${silence ? "Cut off from" : "Following"} ${user.pool}`,
        },
        h("i.dot"),
        user.user,
      ),
    ],
  );
}

addEventListener("hashchange", () => arrive());
addEventListener("refresh", () => arrive());
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", () => document.hidden || arrive());
arrive();
