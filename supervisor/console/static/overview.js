// Whether work is flowing, and if not, why: for the whole fleet or for one queue.

import { advice, states } from "./advice.js";
import { chart } from "./chart.js";
import { act } from "./dialogs.js";
import { h } from "./dom.js";
import { count, duration, plural, rate, sum } from "./format.js";
import { calls, limits, outboxes, pools } from "./holds.js";
import { oldestJoins } from "./joins.js";
import { missingQueue } from "./picker.js";
import { leases, processes, replicas, schedules } from "./roster.js";
import { link, linkWith, route } from "./route.js";
import { button, card, choices, note, slots, table } from "./widgets.js";

export const title = "Overview";

const SPANS = { "2m": 120, "15m": 900, "2h": 7200 };

const capacity = (...queues) =>
  sum(processes(queues).filter(({ state }) => state === "up"), (worker) => worker.concurrency);

export function render(fleet) {
  const { queues: all, history, at } = fleet;
  const named = route().queue;
  const chosen = all.find(({ key }) => key === named);
  if (!all.length || (named && !chosen)) return missingQueue(title, named, fleet);
  const queues = chosen ? [chosen] : all;
  const spans = Object.entries(SPANS).map(([span, seconds]) =>
    ({ label: span, href: linkWith({ span }), current: seconds === history.span }));
  return [
    h(".heading",
      h(".title", h("h1", chosen?.key ?? "All queues"),
        chosen && h("a.link", { href: linkWith({ queue: null }) }, "Show all")),
      choices("Span of the charts", spans)),
    advice(fleet, chosen),
    figures(queues),
    h(".pair",
      chart("Throughput", [["done", "good"], ["retried", "warn"], ["failed", "bad"]], history,
        (value) => `${rate(value)}/s`),
      chart("Backlog", [["ready", "accent"], ["running", "good"], ["delayed", "quiet"]], history,
        count)),
    card("Queues", null, table("queues", COLUMNS, queues, ({ key }) => key)),
    h(".cards", pools(fleet, queues), limits(queues), calls(queues), outboxes(queues)),
    oldestJoins(queues, at),
    h(".pair", replicas(queues), h(".stack", leases(queues), schedules(queues, at))),
  ];
}

/** The list behind one of a queue's counts. */
function listOf({ key, holds_jobs, manager }, name) {
  if (name === "dead") return link({ view: "dead", queue: key });
  if (name === "running" && holds_jobs === "processing") return link({ view: "jobs", queue: manager });
  return link({ view: "messages", queue: key, state: name });
}

const countOf = (queue, name) => queue.figures[name] ?? queue[name];

function figures(queues) {
  const total = (name) => sum(queues, (queue) => countOf(queue, name));
  const figure = (name, remark, tone) => {
    const [largest] = queues.toSorted((a, b) => countOf(b, name) - countOf(a, name));
    return h("a.figure", { href: listOf(largest, name), class: total(name) && tone },
      h("span", name), h("b", count(total(name))), note(remark));
  };
  const oldest = Math.max(...queues.map((queue) => queue.figures.ready && queue.oldest_ready_age));
  return h("section.card.figures", { "aria-label": "Figures" },
    h(".figure", h("span", "done"), h("b", rate(total("done")), h("small", "/s")),
      note(`${rate(total("retried"))}/s retried`)),
    figure("ready", total("ready") ? `oldest has waited ${duration(oldest)}` : "nothing waits"),
    figure("running", `in ${plural(capacity(...queues), "slot")}`),
    figure("delayed", "not due yet"),
    figure("failing", `${rate(total("failed"))}/s failed`, "bad"),
    figure("dead", total("dead") ? "to retry or purge" : "none parked", "bad"));
}

const amount = (value, format = count) => (value ? format(value) : h("span.zero", format(0)));
const linked = (name, tone) => (queue) =>
  h("a", { href: listOf(queue, name), class: tone && `toned ${tone}` }, amount(countOf(queue, name)));

const COLUMNS = [
  ["Queue", ".name", ({ key, pool }) =>
    h("a", { href: linkWith({ queue: key }) }, key, pool && [" ", note(`pool ${pool}`)])],
  ["State", ".bare", states],
  ["Ready", ".number", linked("ready")],
  ["Oldest", ".number", ({ figures, oldest_ready_age }) =>
    figures.ready ? duration(oldest_ready_age) : h("span.zero", "–")],
  ["Running", ".running", (queue) => h("a", { href: listOf(queue, "running") },
    queue.holds_jobs === "processing"
      ? h("span.jobs", plural(queue.figures.running, "job"))
      : slots(queue.running, capacity(queue)))],
  ["Done/s", ".number", ({ figures }) => amount(figures.done, rate)],
  ["Failed/s", ".number", ({ figures }) => h("span.toned.bad", amount(figures.failed, rate))],
  ["Delayed", ".number", linked("delayed")],
  ["Failing", ".number", linked("failing", "bad")],
  ["Dead", ".number", linked("dead", "bad")],
  [h("span.unseen", "Action"), ".end", pauseButton],
];

function pauseButton({ key, paused }) {
  const label = paused ? "Resume" : "Pause";
  const outcome = paused ? `${key} is resumed.` : `${key} is paused. Work in hand will finish.`;
  // Keyed, so that another operator's pause cannot turn a click into its opposite.
  return button(label, () => act("pause", { queue: key, paused: !paused }, () => outcome),
    { "aria-label": `${label} ${key}`, class: paused && "accent" });
}
