// One submission: an array with its jobs, or else a workflow or a single job.

import { actions, forJobs } from "../actions.js";
import { histogram } from "../charts.js";
import { h } from "../dom.js";
import {
  badge,
  bar,
  card,
  code,
  empty,
  heading,
  link,
  note,
  pager,
  stateChoice,
  table,
  tally,
  total,
} from "../parts.js";
import { amended, here, toId } from "../place.js";
import { ask, seldom } from "../pool.js";
import { explain, reasons } from "../reasons.js";
import { ago, count, counted, duration, percent, size } from "../words.js";
import { idOf, job } from "./job.js";
import { crumbs, endedShare } from "./submissions.js";
import { workflow } from "./workflow.js";

const JOBS_PER_PAGE = 25;

export async function submission(query, kept) {
  const [summary] = (await ask("summaries", { id: query.id ?? "last" })).submissions;
  const { cluster, counts } = summary;
  const id = String(cluster);
  if (query.id === "last" && here().query.id === "last")
    history.replaceState(null, "", amended({ id })); // It would move on.
  if (summary.state) return workflow(summary, query, kept);
  if (total(counts) === 1) return job({ ...query, id: `${id}.0` }, kept);
  const states = query.state ? [query.state] : [];
  const [page, used] = await Promise.all([
    ask("jobs", {
      ids: [id],
      states,
      start: [cluster, Number(query.start ?? 0)],
      limit: JOBS_PER_PAGE,
    }),
    seldom(kept, `${id} ${tally(counts)}`, "histograms", { id }),
    explain(kept, id),
  ]);
  const hasMore =
    page.next && page.next[1] < total(counts) && (counts[query.state] ?? Infinity) > JOBS_PER_PAGE;
  const sampled = note(
    `${used.sampled < used.ended ? `${count(used.sampled)} of ` : ""}${counted(used.ended, "ended job")}`,
  );
  const spread = (title, found, format, requestWord) =>
    card(
      title,
      sampled,
      found ? histogram(found, format, requestWord) : empty("It was not measured."),
    );
  const title = summary.name || `Submission ${id}`;
  const draw = () => [
    heading(title, {
      above: crumbs(summary),
      below: [code(summary.command), ` by ${summary.owner}, ${ago(summary.submitted_at)}`],
      aside: actions(id, "job", { ...forJobs(counts), ...(summary.node && { retry: false }) }),
    }),
    card(
      "Progress",
      note(`${percent(endedShare(counts))} of ${counted(total(counts), "job")} ended`),
      bar(counts),
      note(tally(counts)),
    ),
    used.sampled > 0 &&
      h(
        "div.pair",
        null,
        spread("Run time", used.seconds, duration, "limit"),
        spread("Peak memory", used.memory_mib, size, "request"),
      ),
    reasons(kept),
    card(
      "Jobs",
      stateChoice(query.state, counts, { start: null }),
      jobTable(page.jobs),
      pager("start", query.start, hasMore ? page.next[1] : null),
    ),
  ];
  return { title, draw };
}

function jobTable(ads) {
  return table(
    ads,
    [
      ["Id", (ad) => link(toId(idOf(ad)), idOf(ad))],
      ads.some((ad) => "Item" in ad) && ["Item", (ad) => h("span.name", null, ad.Item)],
      ["State", (ad) => badge(ad.JobState)],
      ["Result", (ad) => ad.FailureMessage ?? ad.HoldReason ?? ad.RemoveReason, "wide extra"],
      ["Node", (ad) => ad.RemoteHost ?? ad.LastRemoteHost, "extra"],
      ["Time", (ad) => duration(ad.RemoteWallClockTime), "number"],
      ["Memory", (ad) => size(ad.ResidentSetSize / 1024 || NaN), "number extra"],
    ],
    "No jobs are in that state.",
  );
}
