// Which of a queue's tasks is slow or failing, and since when.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { link, linkWith } from "./route.js";
import { badge, card, choices, empty, note } from "./widgets.js";

export const title = "Tasks";

const PERIODS = { 60: "minute", 900: "quarter hour", 3600: "hour" };

export async function load(fleet, place) {
  const queue = chooseQueue(fleet.queues, place, ({ failing, dead }) => failing + dead);
  if (!queue) return { missing: place.queue };
  const figures = await get("tasks", { queue: queue.key, span: place.span, task: place.task });
  return { queue, place, figures };
}

export function render(fleet, { missing, queue, place, figures }) {
  if (!queue) return missingQueue(title, missing, fleet);
  const { rows, span, spans, since } = figures;
  const order = orderIn(place);
  const nothing = empty("No run has ended in this time", "A task is listed once it has run.");
  return [
    h(".heading", h("h1", title), queuePicker(fleet.queues, queue, { view: "tasks", span: place.span })),
    h(".heading",
      h(".title", h("h2.subject", place.task ?? "All tasks"),
        place.task && h("a.link", { href: linkWith({ task: null }) }, "Show all")),
      choices("Span", spans.map((each) =>
        ({ label: each, href: linkWith({ span: each }), current: each === span })))),
    charts(figures),
    card(queue.key, note(`Runs that have ended since ${moment(since)}`),
      rows.length ? [sorter(order), table(columnsOf(queue, rows), rows, order, place.task)] : nothing),
  ];
}

function charts({ points, total, since, step }) {
  const until = points.at(-1).at + step;
  const history = { points, step, total, until, span: until - since };
  return h(".pair.task-charts",
    chart(`Runs, by the ${PERIODS[step]}`, [["succeeded", "good"], ["retried", "warn"], ["failed", "bad"]],
      history, count, { asBars: true }),
    chart("Run time", [["p50", "accent"], ["p95", "warn"]], history, runTime,
      { axis: (value) => (value ? runTime(value) : "0"), least: 0.0002 }));
}

function runTime(seconds) {
  if (!seconds) return "–";
  if (seconds < 0.0001) return "<0.1ms";
  const rounded = Number(seconds.toPrecision(seconds < 0.01 ? 2 : 3));
  if (rounded < 1) return `${Number((rounded * 1000).toPrecision(3))}ms`;
  return rounded < 60 ? `${rounded}s` : duration(seconds);
}

/** Rounding never hides a failure, or a success. */
function share(rate) {
  if (rate === null) return "–";
  const percent = rate * 100;
  return `${rate % 1 === 0 ? percent : Math.min(Math.max(percent, 0.1), 99.9).toFixed(1)}%`;
}

const amount = (value, text = count(value), tone) =>
  h("span", { class: value ? tone && `toned ${tone}` : "zero" }, text);

function failures({ failed, timed_out, crashed }) {
  return [amount(failed, count(failed), "bad"),
    timed_out > 0 && h("small.note", `${count(timed_out)} timed out`),
    crashed > 0 && h("small.note", `${count(crashed)} crashed`)];
}

// Each is `[heading, classes, row => content, the field that it sorts by]`.
const FIGURES = [
  ["Task", ".name", ({ task }) => h("a.link", { href: linkWith({ task }), onclick: showCharts }, breakable(task)), "task"],
  ["Succeeded", ".number", ({ succeeded }) => amount(succeeded), "succeeded"],
  ["Failed", ".number", failures, "failed"],
  ["Failure rate", ".number", ({ failure_rate: rate }) => amount(rate, share(rate), "bad"), "failure_rate"],
  ["Retried", ".number", ({ retried }) => amount(retried), "retried"],
  ...[["p50", "p50"], ["p95", "p95"], ["Longest", "max"], ["Total time", "total_time"]].map(
    ([heading, field]) => [heading, ".number", (row) => runTime(row[field]), field]),
];

/** A long path then wraps between its words. */
function breakable(name) {
  return name.split(/(?<=[._])/).map((part, at) => [at > 0 && h("wbr"), part]);
}

function showCharts() {
  scrollTo({ top: 0 });
}

function columnsOf({ key: queue }, rows) {
  const limits = ({ limits: own }) => own.map(({ text, is_holding }) =>
    h("span", text, is_holding && [" ", badge("warn", "holding back")]));
  const lists = ({ task, is_named }) => {
    const to = (place) => link({ ...place, queue, task: is_named && task });
    return [
      h("a.link", { href: to({ view: "messages", state: "failing" }), "aria-label": `Failing messages of ${task}` }, "Failing"),
      h("a.link", { href: to({ view: "dead" }), "aria-label": `Dead letters of ${task}` }, "Dead letters"),
    ];
  };
  const hasLimits = rows.some((row) => row.limits.length);
  return [...FIGURES, ...(hasLimits ? [["Limit", ".limits.wide", limits]] : []), ["Messages", ".lists.wide", lists]];
}

/** Names go from A to Z and numbers from the largest, unless the order is `reversed`. */
function orderIn({ sort, reversed }) {
  const field = FIGURES.some((column) => column[3] === sort) ? sort : "failed";
  const isAscending = (field === "task") !== Boolean(reversed);
  const compare = ({ [field]: a }, { [field]: b }) => {
    if (a === null || b === null) return (a === null) - (b === null); // what is unknown goes last
    return (field === "task" ? a.localeCompare(b) : a - b) * (isAscending ? 1 : -1);
  };
  const linkTo = (other) => linkWith({ sort: other, reversed: other === field && !reversed && "1" });
  return { field, isAscending, compare, linkTo };
}

/** A phone shows no headings to sort by. */
const sorter = ({ field, linkTo }) => h(".strip.sorter", choices("Sort by",
  FIGURES.map(([label, , , other]) => ({ label, href: linkTo(other), current: other === field }))));

function table(columns, rows, { field, isAscending, compare, linkTo }, chosen) {
  const heading = ([text, classes, , other]) =>
    h(`th${classes}`, { "aria-sort": other === field && (isAscending ? "ascending" : "descending") },
      other ? h("a", { href: linkTo(other) }, text) : text);
  const line = (row) => h("tr", { key: row.task, "aria-current": row.task === chosen && "true" },
    columns.map(([text, classes, content]) => h(`td${classes}`, { "data-label": text }, content(row))));
  return h(".scroll", h("table.tasks",
    h("thead", h("tr", columns.map(heading))), h("tbody", rows.toSorted(compare).map(line))));
}
