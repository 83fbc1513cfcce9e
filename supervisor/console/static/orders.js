// Carries out an order for many messages in steps, and says exactly what came of it.

import { post } from "./api.js";
import { exclusively, say } from "./dialogs.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { button, note } from "./widgets.js";

const FOUND_PER_STEP = 2000;
const CHOSEN_PER_STEP = 100;
// What is said of each other outcome: after "1 was" or "2 were".
const OUTCOMES = {
  dropped: "dropped: a newer message with the same debounce key runs instead",
  running: "left alone: running, which only Cancel reaches",
  ready: "due already, and waiting for a worker or a limit",
  cancelled: "cancelled already",
  changed: "left alone: no longer failing in the way that you saw",
  successor: "left alone: waiting for a running message with the same debounce key",
  call: "left alone: owed to an on_end, which has yet to hear of an ending",
  gone: "gone already",
};
const OF_LETTERS = { ...OUTCOMES, changed: "left alone: sent back and parked again since you looked" };

/** A button for each verb, and after them why any is disabled. */
export function orderButtons(verbs, what, order, whyNot, key = "") {
  const reasons = verbs.map(whyNot);
  return [
    verbs.map((verb, at) => button(`${verb.label} ${what}`.trim(), () => order(verb),
      { key: verb.label + key, class: verb.tone, disabled: Boolean(reasons[at]), title: reasons[at] || null })),
    h("span.why", [...new Set(reasons)].map((reason) => reason && note(reason, " "))),
  ];
}

/** All that a finished search found. */
export function orderFound(verb, noun, { kind }, { search, total }) {
  return carryOut({ verb, noun, kind, total }, FOUND_PER_STEP, (start, stop) =>
    post("order/found", { search, action: verb.action, start, stop }));
}

/** `rows` have an id, and the stamp that it was shown with. */
export function orderChosen(verb, noun, { queue, kind }, rows) {
  // A letter's stamp is when it was parked, and the oldest must go back first.
  const sorted = kind === "dead" ? rows.toSorted((one, other) => one.stamp - other.stamp) : rows;
  const chosen = sorted.map(({ id, stamp }) => [id, stamp]);
  return carryOut({ verb, noun, kind, total: rows.length }, CHOSEN_PER_STEP, (start, stop) =>
    post("order/chosen", { queue, kind, action: verb.action, stamps: Object.fromEntries(chosen.slice(start, stop)) }));
}

function carryOut(order, size, step) {
  return exclusively(async () => {
    const { verb, total } = order;
    const counts = { done: 0, stopping: 0 };
    let [isStopped, failure] = [false, null];
    const stop = total > size && button("Stop", () => { isStopped = true; });
    for (let start = 0; start < total && !isStopped && !failure; start += size) {
      say(`${verb.done} ${count(doneIn(counts))} of ${count(total)}…`, "busy", stop);
      // With no status there was no answer, so the step may have been carried out.
      const { error, is_unsure, ...outcomes } = await step(start, Math.min(total, start + size))
        .catch(({ message, status }) => ({ error: message, is_unsure: !status || status >= 500 }));
      for (const [name, amount] of Object.entries(outcomes)) counts[name] = (counts[name] ?? 0) + amount;
      failure = error && { error, is_unsure };
    }
    const tone = failure ? "bad" : doneIn(counts) === total ? "good" : "warn";
    say(report(order, counts, failure).map((line) => h("span.line", line)), tone);
    return !failure;
  });
}

const doneIn = ({ done, stopping }) => done + stopping;
const were = (amount) => `${count(amount)} ${amount === 1 ? "was" : "were"}`;

/** What was done, and then a line for each part of the rest, so that they add up to the total. */
function report({ verb, noun, kind, total }, counts, failure) {
  const done = doneIn(counts);
  const lines = [`${verb.done} ${done < total ? `${count(done)} of ` : ""}${plural(total, noun)}.`];
  if (counts.stopping) lines.push(` ${were(counts.stopping)} running. ${verb.whileRunning}`);
  for (const [name, fate] of Object.entries(kind === "dead" ? OF_LETTERS : OUTCOMES)) {
    if (counts[name]) lines.push(` ${were(counts[name])} ${fate}.`);
  }
  const rest = Object.values(counts).reduce((left, amount) => left - amount, total);
  if (failure?.is_unsure) lines.push(` Of the other ${count(rest)}, some may be done: the list shows what is left.`);
  else if (rest) lines.push(` ${were(rest)} not reached${failure ? "" : ", because you pressed Stop"}.`);
  if (failure) lines.push(` It stopped at an error: ${failure.error}`);
  return lines;
}
