// One job: what it uses, why it stands as it does, its history and its output.

import { actions, forJobs } from "../actions.js";
import { h } from "../dom.js";
import {
  attributes,
  badge,
  card,
  choice,
  code,
  empty,
  figures,
  heading,
  link,
  meter,
  note,
  tone,
} from "../parts.js";
import { amended, to, toId } from "../place.js";
import { ask, seldom } from "../pool.js";
import { explain, reasons } from "../reasons.js";
import { capital, commandLine, count, counted, dated, duration, sentence, size } from "../words.js";

const MAX_MEMBERS_OFFERED = 16;
const STARTED = ["running", "suspended"];

export const idOf = (ad) => `${ad.ClusterId}.${ad.ProcId}`;

export async function job(query, kept) {
  const [ad] = (await ask("jobs", { ids: [query.id ?? "last"], limit: 1 })).jobs;
  const [id, state] = [idOf(ad), ad.JobState];
  if ("DAG_NodesTotal" in ad) location.replace(toId(String(ad.ClusterId)));
  const stream = {
    stderr: query.stream === "stderr",
    attempt: query.attempt,
    member: Number(query.member ?? 0),
  };
  const [past, tail] = await Promise.all([
    seldom(
      kept,
      `${id} ${state} ${ad.NumJobStarts} ${ad.CumulativeRemoteWallClockTime}`,
      "attempts",
      { id },
    ),
    ad.NumJobStarts > 0 &&
      ask("tail", { id, ...stream, size: kept.size }).catch((refusal) => ({ refusal })),
    explain(kept, id),
  ]);
  kept.size = tail.size;
  const node = ad.DAGNodeName && `${ad.DAGManJobId}/${ad.DAGNodeName}`;
  const possible = forJobs({ [state]: 1 });
  const isKept = !((stream.stderr ? "Err" : "Out") in ad); // A file has only the last run's output.
  const draw = () => [
    heading([`Job ${id} `, badge(state)], {
      above: [
        link(to("submissions"), "Jobs"),
        " / ",
        link(toId(node || String(ad.ClusterId)), node || ad.ClusterId),
        ad.JobBatchName && [" ", ad.JobBatchName],
      ],
      below: code(commandLine(ad.Argv)),
      aside: actions(id, "job", { ...possible, retry: possible.retry && !node }),
    }),
    usage(ad),
    reasons(kept, id),
    h(
      "div.pair.uneven",
      null,
      card("History", null, history(ad, past, isKept)),
      card("Output", streams(ad, query, isKept), output(tail, query, kept)),
    ),
    attributes(ad),
  ];
  const settle = () => {
    const pane = document.querySelector("pre.output");
    if (pane && !kept.hasScrolledUp) pane.scrollTop = pane.scrollHeight;
  };
  return { title: `Job ${id}`, draw, settle };
}

function usage(ad) {
  const against = (used, asked, format, word) =>
    Number.isFinite(asked)
      ? [
          note(`${word} ${format(asked)}`),
          meter(used / asked, used > 0.9 * asked ? "warn" : "busy"),
        ]
      : note(`no ${word}`);
  const [seconds, mib] = [ad.RemoteWallClockTime, ad.ResidentSetSize / 1024 || NaN];
  const node = ad.RemoteHost ?? ad.LastRemoteHost;
  return figures(
    ["Run time", duration(seconds), against(seconds, ad.AllowedExecuteDuration, duration, "limit")],
    ["Peak memory", size(mib), against(mib, ad.RequestMemory, size, "request")],
    [
      "CPU time",
      duration(ad.RemoteUserCpu + ad.RemoteSysCpu),
      note(`request ${counted(ad.RequestCpus, "CPU")}`),
    ],
    [
      "Node",
      node ? link(to("node", { name: node }), node) : "–",
      note(counted(ad.NumJobStarts, "start")),
    ],
  );
}

function history(ad, { attempts, is_whole }, isKept) {
  const event = (kind, date, what, ...more) =>
    h("li", { class: kind }, h("p", null, what), more, date && note(dated(date)));
  const state = ad.JobState;
  const run = (one) =>
    event(
      one.succeeded ? "good" : "bad",
      one.started_at || null,
      `Ran on ${one.node} for ${duration(one.seconds)}`,
      note(
        capital(one.outcome),
        isKept &&
          attempts.length + STARTED.includes(state) > 1 && [
            " · ",
            link(amended({ attempt: one.attempt }), "its output"),
          ],
      ),
    );
  const present = STARTED.includes(state)
    ? `${capital(state)} on ${ad.AllRemoteHosts ?? ad.RemoteHost}`
    : capital(state);
  const reason = ad.HoldReason ?? ad.RemoveReason;
  return h(
    "ol.history",
    null,
    event("calm", ad.QDate, `Submitted by ${ad.Owner}`),
    !is_whole && event("calm", null, "Earlier runs are not shown"),
    attempts.map(run),
    ad.LastHoldReason &&
      event(
        "warn",
        null,
        `Held ${counted(ad.NumHolds, "time")}, and released`,
        note(ad.LastHoldReason),
      ),
    event(tone(state), ad.EnteredCurrentStatus, present, reason && note(reason)),
  );
}

function streams(ad, { stream = "stdout", member = "0" }, isKept) {
  const members = Array.from(
    { length: Math.min(ad.MaxHosts ?? 0, MAX_MEMBERS_OFFERED) },
    (_, n) => [`${n}`, count(n)],
  );
  return [
    ad.ParallelOnEvery && isKept && choice("member", member, members),
    choice("stream", stream, [
      ["stdout", "stdout"],
      ["stderr", "stderr"],
    ]),
  ];
}

function output(tail, { attempt }, kept) {
  if (!tail) return empty("It has not started.");
  if (tail.refusal) return empty(sentence(tail.refusal));
  const onscroll = ({ target }) => {
    kept.hasScrolledUp = target.scrollTop + target.clientHeight < target.scrollHeight - 8;
  };
  return [
    tail.size
      ? h("pre.output", { onscroll, tabindex: 0 }, tail.text)
      : empty("Nothing has been written."),
    !tail.is_whole && note(`The end of ${size(tail.size / 2 ** 20)}; qs logs has all of it.`),
    tail.path
      ? note("From ", code(tail.path))
      : attempt &&
        note("Of the run that you chose. ", link(amended({ attempt: null }), "Follow the latest")),
  ];
}
