// A queue's schedules, a page at a time, with a way to pause, resume, run and delete each.

import { get } from "./api.js";
import { act, confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { link, linkWith } from "./route.js";
import { ago, badge, button, card, empty, note, pager, table, until, wantedPage } from "./widgets.js";

export const title = "Schedules";

const OVERDUE_AFTER = 5;

export async function load(fleet, place) {
  const counts = place.queue ? null : await get("schedules/counts");
  const queue = chooseQueue(fleet.queues, place, ({ key }) => counts[key] ?? 0);
  if (!queue) return { missing: place.queue };
  const prefix = place.prefix ?? "";
  return { queue, prefix, listed: await get("schedules", { queue: queue.key, prefix, page: wantedPage() }) };
}

export function render(fleet, { missing, queue, prefix, listed }) {
  if (!queue) return missingQueue(title, missing, fleet);
  const { at } = fleet;
  const columns = [
    ["Name", ".name", ({ name, task }) => [h("span", name), task && note(task)]],
    ["State", ".bare", (schedule) => stateOf(schedule, at)],
    ["Rule", ".wide.terms", (schedule) => [h("span.mono", schedule.rule), note(optionsOf(schedule)),
      schedule.problem && h("span.toned.bad", schedule.problem)]],
    ["Next", ".number", ({ next }) => next && (next > at ? until(next, at) : ago(next, at))],
    ["Last", ".number", ({ last, last_id: id }) =>
      last && h("a.link", { href: link({ view: "messages", queue: queue.key, id }) }, ago(last, at))],
    [h("span.unseen", "Actions"), ".wide.end", (schedule) => actions(queue.key, schedule)],
  ];
  const none = prefix
    ? empty(`No schedule's name begins with ${prefix}`)
    : empty("No schedules", "Declare one with schedule(), or store one with schedules.set().");
  return [
    h(".heading", h("h1", title), queuePicker(fleet.queues, queue, { view: "schedules" })),
    card(queue.key, finder(queue.key, prefix), listed.total > 0
      ? [table("timetable", columns, listed.schedules, ({ name }) => name), pager(listed)]
      : none),
  ];
}

function stateOf({ paused, problem, next }, now) {
  if (paused) return badge("warn", "paused");
  if (problem) return badge("bad", "cannot fire");
  return next < now - OVERDUE_AFTER ? badge("bad", "overdue") : badge("good", "active");
}

const optionsOf = ({ declared, catch_up, overlap }) =>
  [declared && "declared in code", !catch_up && "no catch-up", !overlap && "no overlap"].filter(Boolean).join(" · ");

function finder(queue, prefix) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = linkWith({ prefix: event.target.elements.prefix.value, page: null });
  };
  const label = "Name begins with";
  return h("form.actions.finder", { key: JSON.stringify([queue, prefix]), role: "search", onsubmit },
    h("input", { type: "search", name: "prefix", value: prefix, placeholder: label, "aria-label": label }),
    h("button.button", "Find"));
}

function actions(queue, { name, paused, declared }) {
  const order = (action, describe) => act("schedules/order", { queue, name, action }, describe);
  const run = async () =>
    (await confirmed(`Run ${name} of ${queue} now?`, "Its message is enqueued once. Its ticks do not move.", "Run it")) &&
    order("run", ({ id, is_new }) =>
      is_new ? `Enqueued ${id}.` : `Nothing was enqueued: its last message, ${id}, has not ended.`);
  const remove = async () =>
    (await confirmed(`Delete ${name} of ${queue}?`, "It fires no more. What it has enqueued still runs.", "Delete it")) &&
    order("delete", ({ deleted }) => (deleted ? `Deleted ${name}.` : `${name} was already gone.`));
  return h(".actions",
    paused
      ? button("Resume", () => order("resume", () => `Resumed ${name}.`))
      : button("Pause", () => order("pause", () => `Paused ${name}.`)),
    button("Run", run),
    button("Delete", remove, { class: "bad", disabled: declared, title: declared && "It is declared in code: remove it there." }));
}
