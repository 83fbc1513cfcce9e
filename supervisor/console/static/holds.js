// What a queue's messages share or wait for: pools, limits, calls of `on_end`, and outboxes.

import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { across } from "./roster.js";
import { link, linkWith } from "./route.js";
import { card, note, slots, table } from "./widgets.js";

const orMore = (amount, isPartial) => count(amount) + (isPartial ? "+" : "");

export function pools(fleet, queues) {
  const rows = Object.entries(fleet.pools).map(([name, pool]) => ({ ...pool, name }))
    .filter((pool) => queues.some(({ key }) => pool.queues.includes(key)));
  const runningIn = (key) => fleet.queues.find((queue) => queue.key === key).running;
  const member = (key) =>
    [h("a.link", { href: linkWith({ queue: key }) }, key, " ", note(count(runningIn(key)))), " "];
  const columns = [
    ["Pool", ".name", ({ name }) => name],
    ["Queues, and what each runs", ".wide.wraps", (pool) => h("span", pool.queues.map(member))],
    ["Workers", ".number", ({ workers }) => count(workers)],
    ["Slots", ".running", (pool) => slots(pool.leased, pool.slots)],
  ];
  return rows.length > 0 && card("Pools", null, table("pools", columns, rows, ({ name }) => name));
}

export function limits(queues) {
  const rows = across(queues, "limits");
  const nameOf = ({ key, queue }) => {
    const [, kind, name] = key.match(/^(\w+):(.*)$/s);
    return kind === "task"
      ? h("a.link", { href: link({ view: "messages", queue, task: name }) }, name, " ", note("task"))
      : name;
  };
  const columns = [
    ["Limit", ".name", nameOf],
    ["Queue", ".wraps", ({ queue }) => queue],
    ["Setting", ".wide.wraps.mono", ({ setting }) => setting],
    ["Running", ".number", ({ running }) => running ? count(running) : h("span.zero", "–")],
    ["Waiting", ".number", ({ waiting, is_partial }) => orMore(waiting, is_partial)],
  ];
  return rows.length > 0 && card("Limits that hold tasks back", null,
    table("limits", columns, rows, ({ queue, key }) => `${queue} ${key}`));
}

export function calls(queues) {
  const rows = queues.filter(({ on_end }) => on_end.pending).map(({ key, on_end }) => ({ ...on_end, key }));
  const listOf = (queue, more) => link({ view: "messages", queue, match: "on_end:", ...more });
  const columns = [
    ["Queue", ".name", ({ key }) => key],
    ["Pending", ".number", ({ key, pending }) => h("a.link", { href: listOf(key) }, count(pending))],
    ["Oldest", ".number", ({ oldest_age }) => duration(oldest_age)],
    ["Failing", ".number", ({ key, failing, is_partial }) => failing
      ? h("a.toned.bad", { href: listOf(key, { state: "failing" }) }, orMore(failing, is_partial))
      : h("span.zero", "0")],
    ["Error", ".clip.wide.outcome", ({ key, id, error }) =>
      id && h("a.toned.bad", { href: listOf(key, { id }), title: error }, error)],
  ];
  return rows.length > 0 && card("Calls of on_end", null, table("calls", columns, rows, ({ key }) => key));
}

export function outboxes(queues) {
  const rows = across(queues, "outbox");
  const columns = [
    ["Queue", ".name", ({ queue }) => queue],
    ["Rows", ".number", (each) => count(each.rows)],
    ["Oldest", ".number", ({ oldest_age }) => duration(oldest_age)],
    ["Refused", ".number", ({ refused }) => h(refused ? "span.toned.bad" : "span.zero", count(refused))],
    ["Where", ".wide.wraps", ({ outbox }) => outbox],
  ];
  return rows.length > 0 && card("In the outbox", null,
    table("outboxes", columns, rows, ({ queue, outbox }) => `${queue} ${outbox}`));
}
