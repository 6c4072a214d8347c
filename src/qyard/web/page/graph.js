// A workflow's outline as boxes and arrows: left to right, or downwards if that would not fit.

import { h } from "./dom.js";
import { bar, mood, present, tally, total } from "./parts.js";
import { count, sum } from "./words.js";

const WIDTH = 148,
  HEIGHT = 54;
const MAX_RANKS_ACROSS = 6;

export function graph({ boxes, arrows }, hrefOf, chosen) {
  const ranks = ranked(boxes, arrows);
  const isAcross = ranks.length <= MAX_RANKS_ACROSS && ranks.length * (WIDTH + 52) < innerWidth;
  const [depth, breadth] = isAcross ? [WIDTH, HEIGHT] : [HEIGHT, WIDTH];
  const [along, beside] = isAcross ? [depth + 52, breadth + 14] : [depth + 36, breadth + 12];
  const xy = (deep, wide) => (isAcross ? [deep, wide] : [wide, deep]);
  const widest = Math.max(...ranks.map((rank) => rank.length));
  const corners = [];
  ranks.forEach((rank, number) =>
    rank.forEach((box, place) => {
      corners[box] = [
        number * along,
        (place + 0.5 + (widest - rank.length) / 2) * beside - breadth / 2 + 12,
      ];
    }),
  );

  const arrow = ([parent, child]) => {
    const [from, to] = [corners[parent][0] + depth, corners[child][0] - 6];
    const [start, end] = [parent, child].map((box) => corners[box][1] + breadth / 2);
    const reach = (along - depth) / 2;
    let way = `C${xy(from + reach, start)} ${xy(to - reach, end)} ${xy(to, end)}`;
    if (to - from > along) {
      // It passes other ranks, and must not seem to touch their boxes.
      const passed = corners.filter(([deep]) => from < deep && deep < to);
      const lane = freeLane(
        passed.map(([, wide]) => wide),
        breadth,
        (start + end) / 2,
      );
      const [enter, leave] = [from + 2 * reach - 6, to - 2 * reach + 12];
      way = `C${xy(from + reach, start)} ${xy(enter - reach, lane)} ${xy(enter, lane)} L${xy(leave, lane)}`;
      way += ` C${xy(leave + reach, lane)} ${xy(to - reach, end)} ${xy(to, end)}`;
    }
    const head = `M${xy(to + 6, end)} L${xy(to - 1, end - 3.5)} L${xy(to - 1, end + 3.5)}Z`;
    return [h("path", { d: `M${xy(from, start)} ${way}` }), h("path.head", { d: head })];
  };
  const box = ({ label, counts, node }, number) => {
    const [x, y] = xy(...corners[number]);
    const props = {
      href: hrefOf(number),
      class: mood(counts),
      "--x": x,
      "--y": y,
      title: `${label}: ${tally(counts)}`,
    };
    const done = `${count(counts.done ?? 0)} of ${count(total(counts))} done`;
    return h(
      "a.box",
      { ...props, "aria-current": number === chosen && "true" },
      h("b", null, label),
      h("span", null, node === null ? done : present(counts)[0][0]),
      node === null && bar(counts),
    );
  };
  const [width, height] = xy((ranks.length - 1) * along + depth, widest * beside + 24);
  return h(
    "div.scroll",
    null,
    h(
      "div.graph",
      { "--width": width, "--height": height, "--box-width": WIDTH, "--box-height": HEIGHT },
      h("svg", { width, height, "aria-hidden": "true" }, arrows.map(arrow)),
      boxes.map(box),
    ),
  );
}

// The boxes of each row that has any, each near its parents, so that few arrows cross.
function ranked(boxes, arrows) {
  const rows = [...new Set(boxes.map((box) => box.row))].sort((a, b) => a - b);
  const offsets = [];
  return rows.map((row) => {
    const pull = (box) => {
      const parents = arrows
        .filter(([, child]) => child === box)
        .map(([parent]) => offsets[parent]);
      return sum(parents) / parents.length || 0;
    };
    const rank = [...boxes.keys()]
      .filter((box) => boxes[box].row === row)
      .sort((a, b) => pull(a) - pull(b));
    rank.forEach((box, place) => (offsets[box] = place - (rank.length - 1) / 2));
    return rank;
  });
}

function freeLane(starts, breadth, wanted) {
  const lanes = [wanted, ...starts.flatMap((start) => [start - 6, start + breadth + 6])];
  const free = lanes.filter((lane) =>
    starts.every((start) => lane < start - 3 || lane > start + breadth + 3),
  );
  return free.sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted))[0];
}
