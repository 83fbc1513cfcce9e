// Carries out an order for many messages in steps, and says exactly what came of it.

import { post } from "./api.js";
import { exclusively, say } from "./dialogs.js";
import { count, plural } from "./format.js";
import { button } from "./widgets.js";

const FOUND_PER_STEP = 2000;
const CHOSEN_PER_STEP = 100;
const LEFT_ALONE = {
  running: "running",
  changed: "failed again since it was shown",
  successor: "waiting for a running message with its debounce key",
  call: "the call of an on_end, which has yet to run",
  gone: "already gone",
};

/** All that a finished search found. */
export function orderFound(verb, noun, { search, total }) {
  return carryOut(verb, noun, total, FOUND_PER_STEP, (start, stop) =>
    post("order/found", { search, action: verb.action, start, stop }));
}

/** `ticked` are pairs of an id and the stamp that it was shown with. */
export function orderChosen(verb, noun, { queue, kind }, ticked) {
  // A letter's stamp is when it was parked, and the oldest must go back first.
  const chosen = kind === "dead" ? [...ticked].sort(([, one], [, other]) => one - other) : ticked;
  return carryOut(verb, noun, chosen.length, CHOSEN_PER_STEP, (start, stop) => post("order/chosen",
    { queue, kind, action: verb.action, stamps: Object.fromEntries(chosen.slice(start, stop)) }));
}

function carryOut(verb, noun, total, size, step) {
  return exclusively(async () => {
    const counts = { done: 0 };
    let [start, isStopped] = [0, false];
    const stop = total > size && button("Stop", () => { isStopped = true; });
    try {
      for (; start < total && !isStopped; start += size) {
        say(`${verb.done} ${count(counts.done)} of ${count(total)}…`, "busy", stop);
        const outcomes = await step(start, Math.min(total, start + size));
        for (const [name, amount] of Object.entries(outcomes)) counts[name] = (counts[name] ?? 0) + amount;
      }
    } catch (error) {
      say(`${error.message}${start ? ` Before that step: ${summary(verb, noun, counts)}` : ""}`, "bad");
      return false;
    }
    const rest = start < total ? ` Stopped before the last ${count(total - start)}.` : "";
    say(summary(verb, noun, counts) + rest, counts.done === total ? "good" : "warn");
    return true;
  });
}

function summary(verb, noun, counts) {
  const skipped = Object.entries(LEFT_ALONE).filter(([name]) => counts[name])
    .map(([name, why]) => ` Skipped ${count(counts[name])}: ${why}.`);
  const dropped = counts.dropped
    ? ` Dropped ${count(counts.dropped)}: a newer message with the same debounce key runs instead.` : "";
  return `${verb.done} ${plural(counts.done, noun)}.${dropped}${skipped.join("")}`;
}
