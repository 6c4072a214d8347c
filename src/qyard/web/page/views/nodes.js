// The nodes as a map, and one node.

import { h } from "../dom.js";
import {
  attributes,
  badge,
  card,
  empty,
  figures,
  heading,
  link,
  meter,
  mood,
  note,
  present,
  stateChoice,
  tally,
  total,
} from "../parts.js";
import { amended, to, toId } from "../place.js";
import { ask } from "../pool.js";
import { count, counted, size, sum } from "../words.js";

const MAX_NAMED_TILES = 48;

export async function nodes({ first, last, state, containing }) {
  const { states, tiles } = await ask("node_map", { first, last, state, containing });
  const [cpus, used] = ["cpus", "used_cpus"].map((figure) => sum(tiles.map((one) => one[figure])));
  const shown = sum(tiles.map((one) => total(one.states)));
  const isNamed = tiles.length <= MAX_NAMED_TILES;
  const oninput = ({ target }) => location.replace(amended({ containing: target.value }));
  const search = h("input", {
    type: "search",
    placeholder: "Name contains",
    "aria-label": "Name contains",
    value: containing,
    oninput,
  });
  const draw = () => [
    heading("Nodes", {
      below: `${counted(shown, "node")}, with ${count(used)} of ${counted(cpus, "CPU")} in use`,
      aside: search,
    }),
    card(
      "Map",
      stateChoice(state, states),
      tiles.length
        ? h(
            "div.tiles",
            { class: isNamed && "named" },
            tiles.map((one) => tile(one, isNamed)),
          )
        : empty(total(states) ? "No nodes match." : "No node has joined the pool."),
      !isNamed &&
        note(
          shown > tiles.length && `A tile has up to ${total(tiles[0].states)} nodes. `,
          "The fuller a tile, the more of its CPUs are in use.",
        ),
      first &&
        note(`From ${first} to ${last}. `, link(amended({ first: null, last: null }), "Show all")),
    ),
  ];
  return { title: "Nodes", draw };
}

function tile({ first, last, states, cpus, used_cpus }, isNamed) {
  const isOne = first === last;
  const kind = mood(states);
  const [name, state] = isOne
    ? [first, present(states)[0][0]]
    : [`${first} to ${last}`, tally(states)];
  const use = `${count(used_cpus)} of ${counted(cpus, "CPU")}`;
  const href = isOne ? to("node", { name }) : amended({ first, last });
  return h(
    "a",
    { href, class: kind, title: `${name}: ${state}; ${use}`, "--share": used_cpus / cpus || 0 },
    isNamed && [
      h("b", null, name),
      h("p", null, h("span", null, use), h("em", null, state)),
      meter(used_cpus / cpus, kind),
    ],
  );
}

export async function node({ name = "" }, kept, user) {
  const { ad, jobs } = await ask("node", { name });
  const resource = (label, attribute, format) => {
    const [has, used] = [ad[attribute], ad[attribute] - ad[`Free${attribute}`]];
    return (
      has > 0 && [label, [format(used), h("small", null, ` of ${format(has)}`)], meter(used / has)]
    );
  };
  const kind = [ad.CpuModel, ad.Arch, ad.OpSysLongName]
    .filter((one) => typeof one === "string")
    .join(" · ");
  const draw = () => [
    heading([name, " ", badge(ad.State)], {
      above: link(to("nodes"), "Nodes"),
      below: ad.StateReason ?? kind,
    }),
    figures(
      resource("CPUs given out", "Cpus", count),
      resource("Memory given out", "Memory", size),
      resource("GPUs given out", "GPUs", count),
      ["Running jobs", count(ad.RunningJobs)],
    ),
    card(
      user.admin ? "Jobs on it" : "Your jobs on it",
      null,
      jobs.length
        ? h(
            "div.chips",
            null,
            jobs.map((id) => h("a.button", { href: toId(id) }, id)),
          )
        : empty("There are none."),
    ),
    attributes(ad),
  ];
  return { title: name, draw };
}
