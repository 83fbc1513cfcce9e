// Who is at work, on what, and what is planned.

import { h } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { link } from "./route.js";
import { ago, badge, card, empty, note, slots, table } from "./widgets.js";

const LEASES_SHOWN = 5;

const messageLink = (queue, id, state) => link({ view: "messages", queue, state, id });
const across = (queues, field) =>
  queues.flatMap((queue) => queue[field].map((each) => ({ ...each, queue: queue.key })));

// A pool's worker is listed by each of its queues.
export function processes(queues) {
  const byName = new Map();
  for (const each of across(queues, "workers")) {
    byName.set(each.name, { ...each, leased: each.leased + (byName.get(each.name)?.leased ?? 0) });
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

function worker({ queue, pool, pid, state, leased, concurrency }) {
  return h(".worker",
    h("span.wraps", pool ? `pool ${pool}` : queue, " ", note(`pid ${pid}`)),
    h("span", state !== "up" && badge(state === "draining" ? "warn" : "bad", state)),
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
      h("a.link", { href: messageLink(queue, id, "running") }, id)],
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
    ["Next", ".number.bare", ({ next_at }) =>
      next_at ? h("time", { title: moment(next_at) }, `in ${duration(Math.ceil(next_at - now))}`) : "paused"],
    ["Queue", ".wraps", ({ queue }) => queue],
    ["Rule", ".mono.rule", ({ rule }) => rule],
  ];
  return planned.length > 0 &&
    card("Schedules", null, table("schedules", columns, planned, ({ name }) => name));
}

export function joins(queues, now) {
  const unfinished = across(queues, "joins").sort((a, b) => a.made_at - b.made_at);
  const awaited = ({ waits_for }) => {
    // A parked member is the one that needs someone.
    const { queue, id, state } = waits_for.find((each) => each.state === "parked") ?? waits_for[0] ?? {};
    const href = state === "parked" ? link({ view: "dead", queue, id }) : messageLink(queue, id);
    return id && h("a.link", { href }, `a ${state} message of ${queue}`);
  };
  const columns = [
    ["Join", ".name.mono", ({ id }) => id],
    ["Made", ".number.bare", ({ made_at }) => made_at && ago(made_at, now)],
    ["Succeeded", ".number", ({ succeeded, total }) => `${count(succeeded)} of ${count(total)}`],
    ["Failed", ".number", ({ failed }) => count(failed)],
    ["Waits for", ".wide.wraps", awaited],
  ];
  return unfinished.length > 0 &&
    card("Oldest unfinished joins", null, table("joins", columns, unfinished, ({ id }) => id));
}
