// What the pool draws on beyond its own nodes: pilots and sites.

import { h } from "../dom.js";
import { badge, card, code, empty, heading, meter, note, pager, table } from "../parts.js";
import { ask } from "../pool.js";
import { ago, count, counted, duration, size } from "../words.js";

const ROWS_PER_PAGE = 50;
const COLUMNS = [
  "Site",
  "Depth",
  "Nodes",
  "Cpus",
  "FreeCpus",
  "RunningJobs",
  "WaitingJobs",
  "Age",
  "Silent",
];

export async function sources(query) {
  const [pilots, sites] = await Promise.all([
    ask("pilots"),
    ask("sites", { kinds: ["site"], columns: COLUMNS }),
  ]);
  const start = Number(query.start ?? 0);
  const stop = start + ROWS_PER_PAGE;
  const draw = () => [
    heading("Pilots & sites"),
    pilots.sources.length
      ? pilots.sources.map(source)
      : card(
          "Pilots",
          null,
          empty(
            "You have none. ",
            code("qs pilots add slurm"),
            " draws on a cluster whenever jobs wait.",
          ),
        ),
    card(
      "Sites",
      null,
      siteTable(sites.entries.slice(start, stop)),
      pager("start", query.start, stop < sites.entries.length ? stop : null),
      !sites.is_whole && note("qs sites has more."),
    ),
  ];
  return { title: "Pilots & sites", draw };
}

function source(one) {
  const each = [
    counted(one.cpus, "CPU"),
    one.memory && size(one.memory),
    one.gpus && counted(one.gpus, "GPU"),
    duration(one.time),
  ];
  const state = one.removed
    ? "being removed"
    : !one.courier
      ? "waits for its courier"
      : one.error
        ? "failing"
        : "ok";
  const numbers = `${count(one.running)} running and ${count(one.queued)} queued, of at most ${count(one.max)}`;
  const hidden = one.pilots.length - ROWS_PER_PAGE;
  return card(
    `Pilots of ${one.name}`,
    badge(state),
    note(
      `${one.system}${one.ssh ? ` on ${one.ssh}` : ""}: ${numbers}. Each has ${each.filter(Boolean).join(", ")}.`,
    ),
    one.error &&
      h(
        "pre.problem",
        null,
        one.error,
        one.retry_in > 0 && `\nThe next try is in ${duration(Math.ceil(one.retry_in))}.`,
      ),
    table(
      one.pilots.slice(-ROWS_PER_PAGE).reverse(),
      [
        ["Pilot", (pilot) => h("span.name", null, pilot.name)],
        ["Batch id", (pilot) => pilot.batch_id, "extra"],
        ["State", (pilot) => badge(pilot.state)],
        ["Note", (pilot) => pilot.message.split("\n")[0], "wide extra"],
        ["Jobs", (pilot) => count(pilot.jobs), "number"],
        ["Since", (pilot) => ago(pilot.since), "number extra"],
      ],
      "None has been needed yet.",
    ),
    hidden > 0 && note(`qs pilots has ${count(hidden)} more.`),
  );
}

function siteTable(entries) {
  const name = (site) =>
    h(
      "div.named",
      { "--depth": site.Depth },
      h("span.name", null, site.Site),
      site.Depth === 0 && h("span.tag", null, "this pool"),
      site.Silent && badge("silent"),
    );
  const use = ({ Cpus, FreeCpus }) => [
    meter(1 - FreeCpus / Cpus),
    note(`${count(Cpus - FreeCpus)} of ${count(Cpus)}`),
  ];
  return table(
    entries,
    [
      ["Site", name, "wide"],
      ["Nodes", (site) => count(site.Nodes), "number extra"],
      ["CPUs in use", use, "progress"],
      ["Running", (site) => count(site.RunningJobs), "number extra"],
      ["Waiting", (site) => count(site.WaitingJobs), "number extra"],
      ["Age", (site) => duration(Math.round(site.Age)), "number extra"],
    ],
    "There are none.",
  );
}
