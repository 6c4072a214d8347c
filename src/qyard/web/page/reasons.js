// What qs why says.

import { h } from "./dom.js";
import { badge, card, code, link, note, table } from "./parts.js";
import { redraw, toId } from "./place.js";
import { seldom } from "./pool.js";
import { capital, commandLine, count } from "./words.js";

const MAX_REASONS = 6;
const AWAITED_MS = 300;
const PLAIN = ["done", "running", "cancelled"]; // The rest of the page says as much.

// In a large pool it can take seconds, and the rest of the view does not wait for that.
export function explain(kept, id) {
  kept.explaining ??= seldom(kept, Date.now(), "why", { ids: [id] })
    .then(
      ({ jobs }) => jobs,
      () => [],
    )
    .then((explained) => {
      Object.assign(kept, { explained, explaining: null });
      redraw();
    });
  return Promise.race([kept.explaining, new Promise((wake) => setTimeout(wake, AWAITED_MS))]);
}

// `own` is the id that the view is about, and so needs no mention.
export function reasons({ explained = [] }, own) {
  const telling = explained.filter((told) => !PLAIN.includes(told.state) || told.notes.length);
  const more = telling.length - MAX_REASONS;
  const rest = more > 0 && note(`qs why has ${count(more)} more.`);
  return (
    telling.length > 0 &&
    card(
      "Why",
      null,
      telling.slice(0, MAX_REASONS).map((told) => reason(told, own)),
      rest,
    )
  );
}

function reason(told, own) {
  const others = told.alike > 1 && h("span.note", null, `, the first of ${count(told.alike)}`);
  return h(
    "div.reason",
    null,
    told.id !== own && h("p", null, badge(told.state), " ", link(toId(told.id), told.id), others),
    h(
      "div",
      null,
      h("p", null, capital(told.reason)),
      told.notes.map((one) => note(one)),
      clauses(told),
      told.change && remedy(told.change),
    ),
  );
}

function clauses({ clauses: all = [], nodes, sites }) {
  const judged = nodes - sites;
  const verdict = ({ passes }) => (passes === judged ? "good" : passes ? "warn" : "bad");
  return (
    all.some((one) => one.passes < judged) &&
    table(all, [
      ["Clause", (one) => code(one.clause), "wide"],
      ["Side", (one) => one.side, "extra"],
      [
        "Nodes",
        (one) =>
          h("span.badge", { class: verdict(one) }, `${count(one.passes)} of ${count(judged)}`),
        "number",
      ],
    ])
  );
}

function remedy({ node, steps, id, edit }) {
  const edits = Object.entries(edit).map(([name, value]) => `${name}=${value}`);
  return h(
    "div.remedy",
    null,
    h("p", null, `The smallest change, with which it would match ${node}: ${steps.join("; ")}`),
    edits.length > 0 && code(commandLine(["qs", "edit", id, ...edits])),
  );
}
