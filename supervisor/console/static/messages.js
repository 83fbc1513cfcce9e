// A queue's messages: the live ones, and those that have ended and are kept.

import { Browser } from "./browser.js";
import { identityOf, payloadColumn } from "./contents.js";
import { h } from "./dom.js";
import { carried, filterColumn } from "./filters.js";
import { count, duration, moment } from "./format.js";
import { link } from "./route.js";
import { ago, badge, choices, facts, listing, note } from "./widgets.js";

const LIVE = { ready: "accent", running: "good", delayed: "quiet", failing: "bad" };
const ENDED = { succeeded: "good", cancelled: "warn", expired: "quiet" };
const TONES = { ...LIVE, ...ENDED };

const RUNNING = "Only Cancel reaches a running message.";
const DUE = "A ready message is due already, and waits for a worker.";

const hasEnded = (state) => Object.hasOwn(ENDED, state);
const unlessRunning = ({ state }) => state === "running" && RUNNING;
const unlessOwed = ({ is_call, cause }) => is_call && !cause && "An on_end is owed this call, unless it fails.";

function whyNotRun({ state, due_at, is_held_back }, now) {
  if (state === "running") return RUNNING;
  if (is_held_back) return "It is due already, and a limit holds it back.";
  if (state === "delayed" && !due_at) return "It waits for a running message with its debounce key.";
  return state !== "delayed" && !(due_at > now) && DUE;
}

const FORCE = {
  action: "force", label: "Force stop", done: "Cancelled", tone: "bad", whyNot: unlessOwed,
  option: "Also stop sync handlers that are running",
  consequence: "It is cancelled, and its handler is interrupted. One that runs on for 2 s is stopped as by a timeout.",
  whileRunning: "Their handlers are being stopped.",
};
const VERBS = [
  { action: "run", label: "Run", done: "Made due:", consequence: "Those that are delayed are due at once.",
    whyNot: whyNotRun, whyNotIn: { running: RUNNING, ready: DUE } },
  { action: "park", label: "Park", done: "Parked",
    consequence: "They move to the dead letters, unless they are running.",
    whyNot: (row) => unlessRunning(row) || unlessOwed(row), whyNotIn: { running: RUNNING } },
  { action: "cancel", label: "Cancel", confirm: "Yes, cancel", done: "Cancelled", tone: "bad", stronger: FORCE,
    consequence: "What is cancelled never runs again. An async handler is stopped, and a sync one runs on to its end.",
    whileRunning: "A sync handler runs on to its end.",
    whyNot: (row) => (row.cancelled ? "It is cancelled already, and its handler has yet to return." : unlessOwed(row)) },
  { action: "delete", label: "Delete", done: "Deleted", tone: "bad",
    consequence: "What is deleted cannot be brought back. Running messages stay.",
    whyNot: (row) => unlessRunning(row) || unlessOwed(row), whyNotIn: { running: RUNNING } },
];

function size(queue, { state }) {
  if (!state) return queue.ready + queue.running + queue.delayed;
  return Object.hasOwn(LIVE, state) ? queue[state] : null;
}

export const stateOf = ({ state, cancelled }) =>
  cancelled ? badge("warn", "cancelled, stopping") : badge(TONES[state], state);

function dueOf({ due_at, is_held_back }, now) {
  if (is_held_back) return note("held by a limit");
  return due_at > now && h("time", { title: moment(due_at) }, `due in ${duration(due_at - now)}`);
}

const ranFor = ({ started_at, ended_at }) => started_at && duration(ended_at - started_at);

/** The lists of one queue. `current` is a state, "all" or "partitions". */
export function lists(queue, current, partition) {
  const search = { ...carried(), partition };
  const choice = (state) => ({
    label: state ?? "all", amount: Object.values(search).some(Boolean) ? null : size(queue, { state }),
    current: (state ?? "all") === current,
    href: link({ view: "messages", queue: queue.key, state, ...search }),
  });
  const href = link({ view: "partitions", queue: queue.key, ...carried() });
  return h(".heading",
    choices("State", [...[null, ...Object.keys(LIVE)].map(choice),
      { label: "partitions", href, current: current === "partitions" }]),
    choices("Ended", Object.keys(ENDED).map(choice)));
}

export const messages = new Browser({
  title: "Messages",
  kind: "messages",
  noun: "message",
  path: "message",
  gone: (id) => (id.startsWith("list-") ? "It has left Celery's list. Search for the task's own id."
    : "It has ended, and only keep_result keeps a message after that."),
  hint: (state) => hasEnded(state) && "A task that has ended is listed for as long as its keep_result says.",
  states: Object.keys(TONES),
  size,
  above: (queue, { state, partition }) => lists(queue, state ?? "all", partition),
  verbs: (state) => (hasEnded(state) ? [] : VERBS),
  columns: (rows, now) => [
    ["State", ".bare", stateOf],
    filterColumn("Task", "task", rows),
    filterColumn("Partition", "partition", rows),
    rows.some((row) => row.result) ? ["Result", ".clip.wide.mono.reason", ({ result }) => result]
      : rows.some((row) => row.error || row.progress) &&
        ["Error or progress", ".clip.wide.reason", ({ state, error, progress }) =>
          state === "running" && progress ? h("span.mono", progress) : error || progress],
    payloadColumn,
    ["Failures", ".number", ({ failures }) => count(failures)],
    rows.some(ranFor) && ["Ran for", ".number", ranFor],
    ["When", ".number", (row) => {
      const at = row.ended_at ?? row.queued_at;
      return dueOf(row, now) || (at && ago(at, now));
    }],
  ],
  details: (message, now) => {
    const when = (time) => time && moment(time);
    return [
      facts([["State", stateOf(message)], ...identityOf(message),
        ["Queued", when(message.queued_at)], ["Next run", dueOf(message, now)],
        ["Last failed", when(message.failed_at)], ["Started", when(message.started_at)],
        ["Ended", when(message.ended_at)], ["Ran for", ranFor(message)], ["Kept until", when(message.kept_until)],
        ["Deliveries", message.deliveries],
        ["Failures", message.failures], ["Crashes", message.crashes || null],
        ["Cause", !message.reason && message.cause], ["Held by", message.owner]]),
      message.reason && listing("Why it is invalid", message.reason),
      message.error && listing("Last error", message.error),
    ];
  },
});
