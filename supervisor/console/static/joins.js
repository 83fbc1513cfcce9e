// Unfinished joins, live, with what each waits for and a way to cancel it.

import { get } from "./api.js";
import { linkTo } from "./contents.js";
import { act, confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { count, moment, plural, sum } from "./format.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { across } from "./roster.js";
import { link, linkWith } from "./route.js";
import { ago, badge, button, card, empty, facts, note, pager, table, wantedPage } from "./widgets.js";

export const title = "Joins";

const TONES = { parked: "bad", gone: "bad", running: "good", waiting: "accent", delayed: "quiet" };

const size = (queue) => queue.unfinished_joins;
const unended = ({ total, succeeded, failed }) => total - succeeded - failed;
const messageLink = ({ queue, id, state }) => linkTo(queue, id, state);

function statusOf({ status, cancelled, waits_for }) {
  if (status === "open" && cancelled) return badge("warn", "cancelled, stopping");
  return badge(waits_for[0]?.state === "parked" ? "bad" : status === "open" ? "accent" : "quiet", status);
}

function joinsTable(joins, now, hrefOf) {
  const awaited = ({ status, waits_for: [first] }) => first && h("a.link", { href: messageLink(first) },
    `${status === "open" ? `a ${first.state} message of` : `its ${first.state} callback in`} ${first.queue}`);
  const columns = [
    ["Join", ".name.mono", (join) => h("a.link", { href: hrefOf(join) }, join.id)],
    ["Status", ".bare", statusOf],
    ["Made", ".number", ({ made_at }) => made_at && ago(made_at, now)],
    ["Succeeded", ".number", ({ succeeded, total }) => `${count(succeeded)} of ${count(total)}`],
    ["Failed", ".number", ({ failed }) => count(failed)],
    ["Waits for", ".wide.wraps", awaited],
  ];
  return table("joins", columns, joins, ({ id }) => id);
}

/** The overview's card. */
export function oldestJoins(queues, now) {
  const joins = across(queues, "joins").sort((a, b) => a.made_at - b.made_at);
  const href = link({ view: "joins", queue: queues.length === 1 && queues[0].key });
  return joins.length > 0 &&
    card("Oldest unfinished joins", h("a.link", { href }, `Show all ${count(sum(queues, size))}`),
      joinsTable(joins, now, ({ queue, id }) => link({ view: "joins", queue, id })));
}

export async function load(fleet, place) {
  const queue = chooseQueue(fleet.queues, place, size);
  if (!queue) return { missing: place.queue };
  const [listed, join] = await Promise.all([
    get("joins", { queue: queue.key, page: wantedPage() }),
    place.id && get("join", { queue: queue.key, id: place.id }),
  ]);
  return { key: queue.key, listed, id: place.id, join };
}

export function render(fleet, { missing, key, listed }) {
  const queue = fleet.queues.find((each) => each.key === key);
  if (!queue) return missingQueue(title, missing, fleet);
  const rows = listed.joins.length
    ? [joinsTable(listed.joins, fleet.at, ({ id }) => linkWith({ id })), pager(listed)]
    : empty("No unfinished joins", "A join is listed under the queue of its first member.");
  return [
    h(".heading", h("h1", title), queuePicker(fleet.queues, queue, { view: "joins" }, size)),
    card(key, note("The oldest first"), rows),
  ];
}

export function detail(_, { key, id, join }) {
  const kind = `Join of ${key}`;
  if (!join) return { kind, id, body: empty("It is gone", "It has finished, or there never was one.") };
  const { status, waits_for } = join;
  const columns = [
    ["Message", ".name.mono", (each) => h("a.link", { href: messageLink(each) }, each.id)],
    ["State", ".bare", ({ state }) => badge(TONES[state], state)],
    ["Queue", ".wraps", ({ queue }) => queue],
  ];
  const rest = unended(join) - waits_for.length;
  const body = [
    facts([["Status", statusOf(join)], ["Members", count(join.total)], ["Succeeded", count(join.succeeded)],
      ["Failed", count(join.failed)], ["Made", join.made_at && moment(join.made_at)]]),
    waits_for.length > 0 && card(status === "open" ? "Waits for" : "Waits for its callback",
      rest > 0 && note(`and ${count(rest)} more`),
      table("members", columns, waits_for, ({ queue, id }) => `${queue} ${id}`)),
  ];
  const actions = status === "open" && !join.cancelled &&
    button("Cancel join", () => cancel(key, join), { class: "bad" });
  return { kind, id, body, actions };
}

async function cancel(queue, join) {
  const consequence = `This cancels its ${plural(unended(join), "unfinished member")}. Parked ones stay ` +
    "in the dead letters. Its “then” never runs, and its “otherwise” does, if it has one.";
  if (await confirmed(`Cancel join ${join.id}?`, consequence, "Cancel it")) {
    await act("join/cancel", { queue, id: join.id }, ({ cancelled }) =>
      cancelled ? "The join is cancelled." : "The join had already ended, or been cancelled.");
  }
}
