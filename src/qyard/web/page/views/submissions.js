// Submissions, newest first.

import { h } from "../dom.js";
import {
  bar,
  card,
  choice,
  code,
  heading,
  link,
  note,
  pager,
  table,
  tally,
  total,
} from "../parts.js";
import { to, toId } from "../place.js";
import { ask } from "../pool.js";
import { ago, count, dated, percent } from "../words.js";

export const endedShare = (counts) =>
  (counts.done + counts.failed + counts.cancelled) / total(counts);
export const nameOf = ({ name, state, command }) =>
  name || (state && command.replace(/^workflow ?/, ""));

export function crumbs({ cluster, node }) {
  return [
    link(to("submissions"), "Jobs"),
    ` / ${cluster}`,
    node && [" of ", link(toId(node), node)],
  ];
}

export async function submissions({ only = "", before }, kept, user) {
  const page = await ask("summaries", { live: only === "live", before: Number(before ?? 0) });
  const aside = choice(
    "only",
    only,
    [
      ["", "All"],
      ["live", "Live"],
    ],
    { before: null },
  );
  const draw = () => [
    heading("Jobs", { aside }),
    card(
      "Submissions",
      null,
      submissionTable(page.submissions, user),
      pager("before", before, page.next),
    ),
  ];
  return { title: "Jobs", draw };
}

export function submissionTable(rows, user) {
  const name = (one) => [
    h(
      "a.name",
      { href: to("submission", { id: one.cluster }), title: one.command },
      nameOf(one) || code(one.command),
    ),
    one.state && h("span.tag", null, "workflow"),
  ];
  const progress = ({ counts }) => [bar(counts), note(tally(counts))];
  return table(
    rows,
    [
      ["Id", (one) => link(to("submission", { id: one.cluster }), one.cluster)],
      ["Name", (one) => h("div.named", null, name(one)), "wide"],
      user.admin && ["Owner", (one) => one.owner, "extra"],
      ["Jobs", (one) => count(total(one.counts)), "number extra"],
      ["Progress", progress, "progress"],
      ["Ended", (one) => percent(endedShare(one.counts)), "number extra"],
      [
        "Submitted",
        (one) => h("time", { title: dated(one.submitted_at) }, ago(one.submitted_at)),
        "number extra",
      ],
    ],
    ["Nothing here yet. Try ", code("qs submit --array 1-100 -- sleep 1")],
  );
}
