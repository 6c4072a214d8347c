// Figures over time, and histograms. Only the shapes are SVG, stretched to fit, so text keeps its size.

import { h } from "./dom.js";
import { redraw } from "./place.js";
import { about, counted, duration, sum } from "./words.js";

const MIN_STEPS = 30; // Of a history that has only just begun.

// A number that is at least `most`, and whose half is round too.
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return (
    power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= most * (1 - 1e-9))
  );
}

function plot(top, content, ticks, props) {
  const levels = [top, top / 2, 0].map((level) => h("span", null, about(level)));
  return h(
    "div.chart",
    null,
    h("div.levels", null, levels),
    h("div.plot", props, content),
    h(
      "div.ticks",
      null,
      ticks.map((tick) => h("span", null, tick)),
    ),
  );
}

// A series has a label, a tone and values. It is drawn as an area, unless it `isLine`.
export function timeline(history, series, pointer) {
  const steps = history.seconds.length;
  const began = history.seconds.findIndex((seconds) => seconds > 0);
  const first = Math.min(Math.max(0, began), steps - MIN_STEPS);
  const length = steps - first;
  const layers = series.map((one) => ({ ...one, values: one.values.slice(first) }));
  const top = ceiling(Math.max(...layers.flatMap((layer) => layer.values)) || 1);
  const dateOf = (at) => new Date((history.until - (length - at) * history.step_s) * 1000);
  const isLong = length * history.step_s > 86_400;
  const form = {
    weekday: isLong ? "short" : undefined,
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  };
  const clock = (at) =>
    dateOf(at).toLocaleString([], { ...form, second: history.step_s < 30 ? "2-digit" : undefined });

  const at = pointer.share === undefined ? null : Math.round(pointer.share * (length - 1));
  const point = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const share = Math.max(0, Math.min(1, (event.clientX - left) / width));
    pointer.share = event.type === "pointerleave" ? undefined : share;
    redraw();
  };
  const box = {
    viewBox: `0 0 ${length - 1} 100`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  const reading = (layer) =>
    h("p", { class: layer.tone }, h("i.dot"), h("b", null, about(layer.values[at])), layer.label);
  const cursor =
    at !== null &&
    h(
      "div.cursor",
      { class: at > length / 2 && "late", "--at": at / (length - 1) },
      h("div", null, h("p.note", null, clock(at)), layers.map(reading)),
    );
  const drawing = h(
    "svg",
    box,
    layers.map((layer) => shape(layer, top)),
  );
  const props = { onpointermove: point, onpointerleave: point };
  return plot(top, [drawing, cursor], [clock(0), clock(length / 2), "now"], props);
}

function shape({ tone, isLine, values }, top) {
  const points = values.flatMap((value, at) =>
    value === null ? [] : [[at, 100 - (100 * value) / top]],
  );
  if (points.length === 1) points.unshift([points[0][0] - 1, points[0][1]]); // Or it has no width.
  return (
    values.some(Boolean) &&
    h(
      "g",
      { class: tone },
      !isLine &&
        h("polygon", {
          points: [[points[0][0], 100], ...points, [points.at(-1)[0], 100]].join(" "),
        }),
      h("polyline", { class: isLine && "dashed", points: points.join(" ") }),
    )
  );
}

export function legend(series) {
  return h(
    "div.legend",
    null,
    series.map((one) => h("span", { class: one.tone }, h("i.dot"), one.label)),
  );
}

// The mean of a figure over the last of the history, and for how long that was.
export function lately(history, values, withinS) {
  const last = -Math.ceil(withinS / history.step_s) - 1;
  const seconds = history.seconds.slice(last);
  const amount = sum(values.slice(last).map((value, at) => value * seconds[at]));
  return {
    amount,
    rate: amount / sum(seconds) || 0,
    span: duration(Math.min(withinS, Math.round(sum(seconds)))),
  };
}

export function histogram({ edges, counts, median, largest, requested }, format, requestWord) {
  const top = 2 * Math.ceil(ceiling(Math.max(...counts)) / 2);
  const [least, most] = requested ?? [];
  const columns = counts.map((n, at) => {
    const title = `${counted(n, "job")} from ${format(edges[at])} to ${format(edges[at + 1])}`;
    return h("i", {
      title,
      class: n ? (edges[at] >= most ? "bad" : "busy") : null,
      "--share": n / top,
    });
  });
  const asked =
    requested && `${requestWord} ${least === most ? "" : `${format(least)} to `}${format(most)}`;
  const bin = edges.findIndex((edge) => edge >= most) - 1;
  const place =
    bin < 0 ? 1 : (bin + (most - edges[bin]) / (edges[bin + 1] - edges[bin])) / counts.length;
  const mark =
    requested &&
    h(
      "div.mark",
      {
        class: [place > 0.5 && "late", bin < 0 && "beyond"].filter(Boolean).join(" "),
        "--at": place,
      },
      h("span", null, asked, bin < 0 && " →"),
    );
  const ticks = [0, 0.5, 1].map((share) => format(edges[share * counts.length]));
  const isGeometric = edges[counts.length / 2] < 0.4 * edges.at(-1);
  const use =
    requested && `, ${about(Math.round((1000 * largest) / most) / 10)}% of the ${requestWord}`;
  return [
    plot(top, [h("div.columns", null, columns), mark], ticks),
    h(
      "p.note",
      null,
      `Median ${format(median)}; largest ${format(largest)}`,
      use || `; no ${requestWord}`,
      isGeometric && "; logarithmic scale",
    ),
  ];
}
