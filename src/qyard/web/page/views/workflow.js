// A workflow with its graph, and one of its nodes.

import { LIVE, actions, forJobs } from "../actions.js";
import { h } from "../dom.js";
import { graph } from "../graph.js";
import {
  attributes,
  badge,
  bar,
  card,
  code,
  figures,
  heading,
  link,
  note,
  pager,
  stateChoice,
  table,
  tally,
  total,
} from "../parts.js";
import { amended, to, toId } from "../place.js";
import { Refusal, ask } from "../pool.js";
import { explain, reasons } from "../reasons.js";
import { ago, count, counted, duration } from "../words.js";
import { crumbs, nameOf } from "./submissions.js";

const OVER = ["done", "failed", "futile", "cancelled"];

export async function workflow(summary, query, kept) {
  const id = String(summary.cluster);
  const chosen = query.box === undefined ? null : Number(query.box);
  const [outline] = await Promise.all([
    ask("outline", {
      id,
      box: chosen,
      states: query.state ? [query.state] : [],
      start: Number(query.start ?? 0),
    }),
    explain(kept, id),
  ]);
  const [whole, listed] = [
    outline.boxes,
    outline.boxes.filter((_, number) => [null, number].includes(chosen)),
  ].map(added);
  const toNode = (name) => toId(`${id}/${name}`);
  const hrefOf = (number) => {
    const { node } = outline.boxes[number];
    return node === null
      ? amended({ box: number === chosen ? null : number, start: null })
      : toNode(node);
  };
  const possible = forJobs({ [summary.state]: 1 });
  possible.release ||= whole.held > 0;
  possible.retry ||= whole.failed > 0 || whole.cancelled > 0;
  const title = nameOf(summary.node ? { ...summary, name: "" } : summary) || `Workflow ${id}`;
  const draw = () => [
    heading([title, " ", badge(summary.state)], {
      above: crumbs(summary),
      below: `A workflow of ${counted(total(whole), "node")} by ${summary.owner}, ${ago(summary.submitted_at)}`,
      aside: actions(id, "workflow", possible),
    }),
    card(
      "Graph",
      note(tally(whole)),
      bar(whole),
      outline.boxes.length > 0 && graph(outline, hrefOf, chosen),
      !outline.has_all_arrows && note(`Only ${count(outline.arrows.length)} arrows are drawn.`),
    ),
    reasons(kept, id),
    card(
      outline.boxes[chosen] ? `Nodes of ${outline.boxes[chosen].label}` : "Nodes",
      stateChoice(query.state, listed, { start: null }),
      table(
        outline.nodes,
        [
          ["Name", (one) => h("a.name", { href: toNode(one.name) }, one.name)],
          ["State", (one) => badge(one.state)],
          ["Problem", (one) => one.problem, "wide"],
        ],
        "No nodes are in that state.",
      ),
      pager("start", query.start, outline.next),
    ),
  ];
  return { title, draw };
}

function added(boxes) {
  const counts = {};
  for (const [state, n] of boxes.flatMap((box) => Object.entries(box.counts)))
    counts[state] = (counts[state] ?? 0) + n;
  return counts;
}

export async function workflowNode(query, kept) {
  const ids = [query.id ?? ""];
  const [ad] = (await ask("workflow_nodes", { ids })).nodes;
  if (!ad) throw new Refusal(409, { cause: `${ids[0]} is no node of a workflow` });
  await explain(kept, ids[0]);
  const [id, state] = [`${ad.DAGManJobId}/${ad.DAGNodeName}`, ad.NodeState];
  const { hold, release } = forJobs({ [LIVE.includes(state) && ad.JobState]: 1 });
  const possible = {
    hold,
    release,
    retry: OVER.includes(state) && state !== "futile",
    cancel: !OVER.includes(state),
  };
  const draw = () => [
    heading([ad.DAGNodeName, " ", badge(state)], {
      above: [
        link(to("submissions"), "Jobs"),
        " / ",
        link(toId(String(ad.DAGManJobId)), ad.DAGManJobId),
        " / node",
      ],
      below: ad.NodeFile && code(ad.NodeFile),
      aside: actions(id, "node", possible),
    }),
    figures(
      [
        "Job",
        ad.ClusterId ? link(toId(String(ad.ClusterId)), ad.ClusterId) : "–",
        note(ad.ClusterId ? "has its history and output" : "none yet"),
      ],
      ["Retries", count(ad.NodeRetry), note(`of at most ${count(ad.NodeMaxRetries)}`)],
      ["Run time", duration(ad.RemoteWallClockTime)],
    ),
    reasons(kept, id),
    attributes(ad),
  ];
  return { title: id, draw };
}
