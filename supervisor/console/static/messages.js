// A queue's live messages.

import { Browser } from "./browser.js";
import { h } from "./dom.js";
import { filterColumn } from "./filters.js";
import { count, duration, moment } from "./format.js";
import { link } from "./route.js";
import { ago, badge, choices, facts, listing } from "./widgets.js";

const TONES = { ready: "accent", running: "good", delayed: "quiet", failing: "bad" };

const size = (queue, { state }) => state ? queue[state] : queue.ready + queue.running + queue.delayed;
const stateOf = ({ state, cancelled }) =>
  cancelled ? badge("warn", "cancelled, stopping") : badge(TONES[state], state);
const dueOf = ({ due_at }, now) => due_at > now &&
  h("time", { title: moment(due_at) }, `due in ${duration(due_at - now)}`);

/** The lists of one queue. `current` is a state, "all" or "partitions". */
export function lists(queue, current, partition) {
  const states = [null, ...Object.keys(TONES)].map((state) => ({
    label: state ?? "all", amount: partition ? null : size(queue, { state }),
    current: (state ?? "all") === current,
    href: link({ view: "messages", queue: queue.key, state, partition }),
  }));
  const href = link({ view: "partitions", queue: queue.key });
  return h(".heading",
    choices("State", [...states, { label: "partitions", href, current: current === "partitions" }]));
}

export const messages = new Browser({
  title: "Messages",
  kind: "messages",
  noun: "message",
  path: "message",
  gone: "It has ended, or been parked or deleted.",
  isLive: true,
  size,
  above: (queue, { state, partition }) => lists(queue, state ?? "all", partition),
  verbs: [
    { action: "run", label: "Run", done: "Made due:", consequence: "They are due at once." },
    { action: "park", label: "Park", done: "Parked",
      consequence: "They move to the dead letters, unless they are running." },
    { action: "delete", label: "Delete", done: "Deleted", tone: "bad",
      consequence: "What is deleted cannot be brought back. Running messages stay." },
  ],
  columns: (rows, now) => [
    ["State", ".bare", stateOf],
    filterColumn("Task", "task", rows),
    filterColumn("Partition", "partition", rows),
    rows.some((row) => row.error || row.progress) &&
      ["Error or progress", ".clip.wide.reason", ({ state, error, progress }) =>
        state === "running" && progress ? h("span.mono", progress) : error || progress],
    ["Payload", ".clip.wide.mono.payload", ({ data }) => data],
    ["Failures", ".number", ({ failures }) => count(failures)],
    ["When", ".number", (row) => dueOf(row, now) || (row.queued_at && ago(row.queued_at, now))],
  ],
  details: (message, now) => {
    const when = (time) => time && moment(time);
    const fields = Object.entries(message.fields).map((pair) => pair.join(": ")).join("\n");
    const texts = [["Why it is invalid", message.reason], ["Last error", message.error],
      ["Progress", message.progress], ["Steps done", message.steps.join("\n")],
      ["Other fields", fields]];
    return [
      facts([["State", stateOf(message)], ["Task", message.task], ["Partition", message.partition],
        ["Queued", when(message.queued_at)], ["Next run", dueOf(message, now)],
        ["Last failed", when(message.failed_at)], ["Deliveries", message.deliveries],
        ["Failures", message.failures], ["Crashes", message.crashes || null],
        ["Cause", !message.reason && message.cause], ["Held by", message.owner]]),
      texts.map(([name, text]) => text && listing(name, text)),
    ];
  },
});
