// Who is at work, on what, and what is planned.

import { h } from "./dom.js";
import { duration, plural } from "./format.js";
import { link } from "./route.js";
import { badge, card, empty, note, slots, table, until } from "./widgets.js";

const LEASES_SHOWN = 5;

export const across = (queues, field) =>
  queues.flatMap((queue) => queue[field].map((each) => ({ ...each, queue: queue.key })));

// A pool's worker is listed by each of its queues.
export function processes(queues) {
  const byName = new Map();
  for (const each of across(queues, "workers")) {
    const { leased = 0, stuck = 0 } = byName.get(each.name) ?? {};
    byName.set(each.name, { ...each, leased: each.leased + leased, stuck: each.stuck + stuck });
  }
  return [...byName.values()];
}

export function replicas(queues) {
  const workers = processes(queues);
  const names = [...new Set(workers.map(({ replica }) => replica))].sort();
  const blocks = names.map((name) => {
    const own = workers.filter(({ replica }) => replica === name);
    return h(".replica", { key: name },
      h("header", h("h3", name), note(plural(own.length, "worker"))), own.map(worker));
  });
  return card("Replicas", names.length > 0 && note(plural(names.length, "replica")),
    names.length ? blocks : empty("No replica is running", "Start one with python -m supervisor."));
}

function worker({ queue, pool, pid, state, leased, concurrency, stuck }) {
  return h(".worker",
    h("span.wraps", pool ? `pool ${pool}` : queue, " ", note(`pid ${pid}`)),
    h("span", state === "up" ? stuck > 0 && badge("bad", `${stuck} stuck`)
      : badge(state === "draining" ? "warn" : "bad", state)),
    slots(leased, concurrency));
}

export function leases(queues) {
  const workers = across(queues, "workers");
  const held = across(queues, "longest_held").sort((a, b) => b.age - a.age).slice(0, LEASES_SHOWN);
  const holder = ({ owner }) => {
    const known = workers.find(({ name }) => name === owner);
    return h("span", { title: owner }, known ? [known.replica, " ", note(`pid ${known.pid}`)] : owner);
  };
  const columns = [
    ["Message", ".name.mono", ({ id, queue }) =>
      h("a.link", { href: link({ view: "messages", queue, state: "running", id }) }, id)],
    ["Held", ".number.bare", ({ age }) => duration(age)],
    ["Queue", ".wraps", ({ queue }) => queue],
    ["By", ".clip.holder", holder],
  ];
  return card("Longest-held leases", null,
    held.length ? table("leases", columns, held, ({ id }) => id) : empty("Nothing is running"));
}

export function schedules(queues, now) {
  const planned = across(queues, "schedules").sort((a, b) => a.name.localeCompare(b.name));
  const columns = [
    ["Name", ".name", ({ name }) => name],
    ["Next", ".number.bare", ({ next_at }) => (next_at ? until(next_at, now) : "paused")],
    ["Queue", ".wraps", ({ queue }) => queue],
    ["Rule", ".mono.rule", ({ rule }) => rule],
  ];
  return planned.length > 0 &&
    card("Schedules", null, table("schedules", columns, planned, ({ name }) => name));
}
