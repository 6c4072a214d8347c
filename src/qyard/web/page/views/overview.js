// The pool at a glance.

import { lately, legend, timeline } from "../charts.js";
import { h } from "../dom.js";
import { card, choice, figures, heading, link, meter, note } from "../parts.js";
import { to } from "../place.js";
import { ask } from "../pool.js";
import { about, count, counted } from "../words.js";
import { submissionTable } from "./submissions.js";

const SPANS = { "5m": 300, "1h": 3_600, "1d": 86_400, "1w": 604_800 };
const LABELS = ["5 min", "Hour", "Day", "Week"];
const SHOWN = 8;

export async function overview({ span = "5m" }, kept, user) {
  const [history, live, latest] = await Promise.all([
    ask("history", { span }),
    ask("summaries", { live: true, limit: SHOWN }),
    ask("summaries", { limit: SHOWN }),
  ]);
  const byNumber = new Map(
    [...live.submissions, ...latest.submissions].map((one) => [one.cluster, one]),
  );
  const recent = [...byNumber.values()].slice(0, SHOWN).sort((a, b) => b.cluster - a.cluster);

  const { now } = history;
  const [succeeded, failed] = [history.succeeded, history.failed].map((one) =>
    lately(history, one, SPANS[span]),
  );
  const [unit, unitS] = [
    ["second", 1],
    ["minute", 60],
    ["hour", 3_600],
  ].find(
    ([, seconds]) =>
      seconds === 3_600 || Math.max(...history.succeeded, ...history.failed) * seconds >= 2,
  );
  const scaled = (values) => values.map((value) => value && value * unitS);
  const ends = [
    { label: "succeeded", tone: "good", values: scaled(history.succeeded) },
    { label: "failed", tone: "bad", values: scaled(history.failed) },
  ];
  const use = [
    { label: "in use", tone: "busy", values: history.used_cpus },
    { label: "in the pool", tone: "calm", values: history.cpus, isLine: true },
  ];
  const pointer = (kept.pointer ??= {});
  const spans = Object.keys(SPANS).map((one, place) => [one, LABELS[place]]);
  const draw = () => [
    heading("Overview", {
      below: `${user.admin ? "All" : "Your"} jobs in ${user.pool}`,
      aside: choice("span", span, spans),
    }),
    figures(
      [
        "CPUs in use",
        [count(now.used_cpus), h("small", null, ` of ${count(now.cpus)}`)],
        meter(now.used_cpus / now.cpus),
      ],
      ["Running", count(now.running), note(`${counted(now.nodes, "node")} in the pool`)],
      ["Waiting", count(now.waiting), note(`and ${count(now.held)} held`)],
      ["Succeeded", count(succeeded.amount), note(`${about(succeeded.rate * unitS)} per ${unit}`)],
      ["Failed", count(failed.amount), note(`in the last ${failed.span}`)],
    ),
    h(
      "div.pair",
      null,
      card(`Runs per ${unit}`, legend(ends), timeline(history, ends, pointer)),
      card("CPUs", legend(use), timeline(history, use, pointer)),
    ),
    card("Submissions", link(to("submissions"), "See all"), submissionTable(recent, user)),
  ];
  return { title: "Overview", draw };
}
