// Dead letters, a page at a time. The page holds still while letters come and go, so that what is
// ticked is what is acted on.

import { get, url } from "./api.js";
import { act, closeDrawer, confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { draw, link, linkWith, refresh } from "./route.js";
import {
  ago, button, card, choices, empty, facts, listing, note, pager, table, wantedPage,
} from "./widgets.js";

export const title = "Dead letters";

const ticked = new Set();
let held = {}; // {queue, page, listed}
let opened = {}; // {queue, id, letter}

addEventListener("hashchange", ({ newURL }) => {
  if (!newURL.includes("view=dead")) [held, opened] = [{}, {}];
});

export async function load({ queues }, place) {
  const named = queues.find(({ key }) => key === (place.queue ?? held.queue));
  const queue = (named ?? queues.find(({ dead }) => dead) ?? queues[0])?.key;
  if (!queue) return {};
  const [page, id] = [wantedPage(), place.id];
  if (held.queue !== queue || held.page !== page || !held.listed.total) {
    held = { queue, page, listed: await get("dead", { queue, page }) };
    ticked.clear();
  }
  if (opened.queue !== queue || opened.id !== id) {
    opened = { queue, id, letter: id && (await get("letter", { queue, id })) };
  }
  return { ...held, ...opened };
}

export function render({ queues, at }, { queue, listed }) {
  const offered = queues.filter(({ key, dead }) => dead || key === queue);
  const picker = queue && choices("Queue", offered.map(({ key, dead }) =>
    ({ label: key, amount: dead, href: link({ view: "dead", queue: key }), current: key === queue })));
  const heading = h(".heading", h("h1", title), picker);
  if (!listed?.total) {
    return [heading, h(".card", empty("No dead letters",
      "A message is parked here when it is rejected, cannot be read, or runs out of attempts."))];
  }
  const { dead } = queues.find(({ key }) => key === queue);
  const ids = listed.letters.map(({ id }) => id);
  const tools = h(".actions",
    dead !== listed.total && button(`Now ${count(dead)}: refresh`, reload, { class: "accent" }),
    ticked.size ? verbs(queue, [...ticked], `${ticked.size} selected`) : verbs(queue, null, "all"));
  const columns = [
    [tick("Select this page", ids), ".tick", ({ id }) => tick(`Select ${id}`, [id])],
    ["Id", ".name.mono", ({ id }) => h("a.link", { href: linkWith({ queue, id }) }, id)],
    ["Reason", ".clip.wide.reason", ({ reason, cause }) => [reason, cause && note(" · ", cause)]],
    ["Payload", ".clip.wide.mono.payload", ({ data }) => data],
    ["Failures", ".number", ({ failures }) => count(failures)],
    ["Parked", ".number", ({ parked_at }) => ago(parked_at, at)],
  ];
  return [heading, card(queue, tools,
    table("letters", columns, listed.letters, ({ id }) => id), pager(listed))];
}

export function detail(_, { queue, id, letter }) {
  if (!id) return null;
  const kind = `Dead letter of ${queue}`;
  if (!letter) return { kind, id, body: empty("It is gone", "It has been retried or purged.") };
  const download = h("a.link", { href: url("payload", { queue, id }), download: "" }, "Download");
  const size = `${letter.is_whole ? "" : "The beginning of "}${plural(letter.size, "byte")}`;
  const body = [
    facts([["Parked", moment(letter.parked_at)], ["Deliveries", letter.delivery],
      ["Failures", letter.failures], ["Crashes", letter.crashes]]),
    listing("Reason", letter.reason),
    letter.error && listing("Last error", letter.error),
    listing("Payload", letter.data, note(size, " · ", download)),
  ];
  return { kind, id, body, actions: verbs(queue, [id], "") };
}

function tick(label, ids) {
  const onchange = ({ target }) => {
    for (const id of ids) ticked[target.checked ? "add" : "delete"](id);
    draw();
  };
  const checked = ids.every((id) => ticked.has(id));
  return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
}

/** `ids` is null for all of the queue's letters. */
function verbs(queue, ids, what) {
  return [
    button(`Retry ${what}`.trim(), () => clear("retry", queue, ids)),
    button(`Purge ${what}`.trim(), () => clear("purge", queue, ids), { class: "bad" }),
  ];
}

async function clear(how, queue, ids) {
  // "All" means those that the list counted. Letters that arrived after that are left alone.
  const { total, cutoff } = ids ? { total: ids.length } : held.listed;
  const letters = `${plural(total, "dead letter")} of ${queue}`;
  const agreed = how === "purge"
    ? await confirmed(`Purge ${letters}?`, "What is purged cannot be brought back.", "Purge")
    : ids || (await confirmed(`Retry ${letters}?`, "They go to the back of the queue.", "Retry"));
  if (!agreed) return;
  const done = await act(`dead/${how}`, { queue, ids: ids ?? "all", cutoff }, ({ cleared }) =>
    `${how === "purge" ? "Purged" : "Sent back"} ${plural(cleared, "dead letter")}.`);
  if (done) closeDrawer();
  reload();
}

function reload() {
  held = { queue: held.queue };
  refresh();
}
