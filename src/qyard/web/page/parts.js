// What several views are built from.

import { h } from "./dom.js";
import { amended } from "./place.js";
import { count, sum } from "./words.js";

// By colour: the states of jobs, workflows' nodes, nodes and pilots. Bars have them in this order.
const TONES = {
  good: ["done", "ok"],
  bad: ["failed", "silent", "offline", "set aside", "failing"],
  gone: ["futile", "cancelled", "ended", "drained"],
  busy: ["running", "pre", "post", "busy", "starting"],
  warn: ["suspended", "held", "draining", "leaving", "being removed", "waits for its courier"],
  calm: ["idle", "ready", "waiting", "queued", "submitting"],
};
const ORDER = Object.values(TONES).flat();

export const tone = (state) =>
  Object.keys(TONES).find((one) => TONES[one].includes(state)) ?? "calm";

// The tone that most deserves a look.
export function mood(counts) {
  const tones = present(counts).map(([state]) => tone(state));
  return ["bad", "warn", "busy", "calm", "gone", "good"].find((one) => tones.includes(one));
}

export const total = (counts) => sum(Object.values(counts));

export function present(counts) {
  const entries = Object.entries(counts).filter(([, n]) => n);
  return entries.sort(([a], [b]) => ORDER.indexOf(a) - ORDER.indexOf(b));
}

export const tally = (counts) =>
  present(counts)
    .map(([state, n]) => `${count(n)}\u00a0${state}`)
    .join(", ");
export const badge = (state) => h("span.badge", { class: tone(state) }, state);
export const link = (href, ...content) => h("a", { href }, ...content);
export const note = (...content) => h("p.note", null, ...content);
export const empty = (...content) => h("p.empty", null, ...content);
export const code = (text) => h("code", null, text);

export function heading(title, { above, below, aside } = {}) {
  const words = [above && h("p.above", null, above), h("h1", null, title), below && note(below)];
  return h("div.heading", null, h("div", null, words), aside);
}

export function card(title, aside, ...content) {
  const top = h("div.top", null, h("h2", null, title), aside);
  return h("section.card", { "aria-label": title }, top, content);
}

export function bar(counts) {
  const parts = present(counts).map(([state, n]) => h("i", { class: tone(state), "--part": n }));
  return h("div.bar", { role: "img", "aria-label": tally(counts) }, parts);
}

export function meter(share, kind = "busy") {
  return h("div.meter", { class: kind, "--share": Math.min(1, share || 0) });
}

// Links that set one part of the address. An option is a value, its label and perhaps a tone.
export function choice(name, chosen, options, reset = {}) {
  const links = options.map(([value, label, dot]) => {
    const props = {
      href: amended({ ...reset, [name]: value }),
      "aria-current": value === chosen && "true",
    };
    return h("a", props, dot && h("i.dot", { class: dot }), label);
  });
  return h("nav.choice", { "aria-label": name }, links);
}

export function stateChoice(chosen = "", counts, reset) {
  const states = present(counts).map(([state, n]) => [state, `${count(n)} ${state}`, tone(state)]);
  const emptied = chosen && !counts[chosen] ? [[chosen, `0 ${chosen}`, tone(chosen)]] : [];
  return choice("state", chosen, [["", "All"], ...states, ...emptied], reset);
}

// A column is its title, a function of the row, and classes: `number`, `wide`, or `extra`, which
// a narrow screen leaves out.
export function table(rows, columns, nothing) {
  if (!rows.length) return empty(nothing);
  const shown = columns.filter(Boolean);
  const head = h(
    "tr",
    null,
    shown.map(([title, , kind]) => h("th", { class: kind }, title)),
  );
  const line = (row) =>
    h(
      "tr",
      null,
      shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    );
  return h(
    "div.scroll",
    null,
    h("table", null, h("thead", null, head), h("tbody", null, rows.map(line))),
  );
}

export function pager(name, current, next) {
  if (!current && next === null) return null;
  const button = (value, label) => h("a.button", { href: amended({ [name]: value }) }, label);
  return h(
    "div.pager",
    null,
    current && button(null, "First page"),
    next !== null && button(next, "Next page"),
  );
}

// Each is a label, a value, and perhaps more to go beneath it.
export function figures(...all) {
  const figure = ([label, value, ...more]) =>
    h(
      "div",
      { role: "group", "aria-label": label },
      h("span", null, label),
      h("b", null, value),
      more,
    );
  return h("div.figures", null, all.filter(Boolean).map(figure));
}

export function attributes(ad) {
  const names = Object.keys(ad).sort((a, b) => a.localeCompare(b));
  const written = (value) =>
    (typeof value === "string" && value.match(/^\/Expr\((.*)\)\/$/s)?.[1]) || JSON.stringify(value);
  const rows = names.map((name) => [h("dt", null, name), h("dd", null, written(ad[name]))]);
  return h(
    "details.card",
    null,
    h("summary", null, `All ${names.length} attributes`),
    h("dl", null, rows),
  );
}
