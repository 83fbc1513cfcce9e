// A queue's dead letters.

import { Browser } from "./browser.js";
import { identityOf, payloadColumn } from "./contents.js";
import { filterColumn } from "./filters.js";
import { count, moment } from "./format.js";
import { ago, facts, listing } from "./widgets.js";

export const dead = new Browser({
  title: "Dead letters",
  kind: "dead",
  noun: "dead letter",
  path: "letter",
  hint: () => "A message is parked here when it is rejected, cannot be read, or runs out of attempts.",
  gone: () => "It has been retried or purged.",
  size: (queue) => queue.dead,
  verbs: () => [
    { action: "retry", label: "Retry", done: "Sent back", consequence: "They go to the back of the queue, oldest first." },
    { action: "purge", label: "Purge", done: "Purged", tone: "bad",
      consequence: "What is purged cannot be brought back." },
  ],
  columns: (rows, now) => [
    filterColumn("Task", "task", rows),
    filterColumn("Partition", "partition", rows),
    ["Error", ".clip.wide.reason", ({ error }) => error],
    payloadColumn,
    ["Failures", ".number", ({ failures }) => count(failures)],
    ["Parked", ".number", ({ parked_at }) => ago(parked_at, now)],
  ],
  details: (letter) => [
    facts([["Parked", moment(letter.parked_at)], ...identityOf(letter), ["Deliveries", letter.delivery],
      ["Failures", letter.failures], ["Crashes", letter.crashes],
      ["Cause", letter.cause !== letter.reason && letter.cause]]),
    listing("Reason", letter.reason),
    letter.error && listing("Last error", letter.error),
  ],
});
