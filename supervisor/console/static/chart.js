// Time series as SVG. The plot is 100 by 100 and stretched, and its labels are HTML, so it fits
// any width without being measured.

import { h } from "./dom.js";
import { clock, compact, sum } from "./format.js";
import { draw } from "./route.js";
import { card } from "./widgets.js";

const LEAST_BAR = 1.5;

let pointer = null; // the share of the width pointed at, the same in every chart

/**
 * `series` is `[name, tone]` for each line, the first one filled. Points have those names.
 * With a `step`, each point is for so many seconds from its time, and may be drawn `asBars`. The
 * legend has the point that is pointed at, or else the `total`, or else the last point.
 */
export function chart(title, series, { points, span, until, step = 0, total }, format,
  { asBars = false, axis = compact, least = 2 } = {}) {
  const values = (point) => series.map(([name]) => point[name]);
  const heights = points.flatMap((point) => (asBars ? sum(values(point), Number) : values(point)));
  const top = roundUp(Math.max(...heights), least);
  const x = (point) => 100 - ((until - point.at - step / 2) / span) * 100;
  const y = (value) => 100 - (value / top) * 100;
  const when = (at) => (step ? timeIn(span, at) : clock(at));
  const distance = (point) => Math.abs(x(point) - pointer * 100);
  const pointed = pointer !== null && points.toSorted((a, b) => distance(a) - distance(b))[0];
  const shown = pointed || total || points.at(-1);

  const legend = h(".legend", series.map(([name, tone]) =>
    h(`span.${tone}`, name, h("b", shown ? format(shown[name]) : "–"))));
  const marks = asBars ? bars(series, points, x, y, (step / span) * 80) : lines(series, points, x, y);
  const cursor = pointed && h(".cursor", { style: `left: ${x(pointed)}%` },
    h("time", when(pointed.at)),
    !asBars && series.map(([name, tone]) =>
      pointed[name] !== null && h(`i.${tone}`, { style: `top: ${y(pointed[name])}%` })));

  return card(title, legend, h(".chart",
    h(".y-axis", [1, 0.5, 0].map((share) => h("span", axis(top * share)))),
    h(".plot", { onpointermove: point, onpointerleave: point },
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img",
        "aria-label": `${title} over time` }, h("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }),
        marks),
      cursor),
    h(".x-axis", [1, 0.5, 0].map((share) => h("span", when(until - span * share))))));
}

function lines(series, points, x, y) {
  return series.toReversed().map(([name, tone]) =>
    h(`g.${tone}`, unbroken(points, name).map((run) => {
      const line = run.map((point) => `${x(point).toFixed(2)},${y(point[name]).toFixed(2)}`);
      return [
        name === series[0][0] && h("path.area", { d: `M${x(run[0])},100 L${line.join(" ")} V100 Z` }),
        h(run.length > 1 ? "path.line" : "path.line.dot", { d: `M${line[0]} L${line.join(" ")}` }),
      ];
    })));
}

/** Stacked, with the last series at the bottom, where even a few show. */
function bars(series, points, x, y, width) {
  return series.map(([name, tone], at) => {
    const outlines = points.filter((point) => point[name] > 0).map((point) => {
      const below = sum(series.slice(at + 1), ([other]) => point[other]);
      const height = Math.max(y(below) - y(below + point[name]), LEAST_BAR);
      return `M${x(point) - width / 2},${y(below)} v${-height} h${width} v${height} Z`;
    });
    return h(`path.bar.${tone}`, { d: outlines.join(" ") });
  });
}

function timeIn(span, at) {
  const day = span > 86400 * 2 ? { month: "short", day: "numeric" } : span > 43200 && { weekday: "short" };
  return new Date(at * 1000).toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

function point(event) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  pointer = event.type === "pointermove" ? (event.clientX - left) / width : null;
  draw();
}

/** The next round number that also halves to a round one. */
function roundUp(value, least) {
  if (!(value > least)) return least;
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}

/** No line is drawn across a time that has no value, or when Redis could not be read. */
function unbroken(points, name) {
  const runs = [[]];
  for (const point of points) {
    if (point.after_gap || point[name] === null) runs.push([]);
    if (point[name] !== null) runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}
