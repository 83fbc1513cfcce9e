// The partitions that need a look: those that one message holds up, and then the longest.

import { h } from "./dom.js";
import { count } from "./format.js";
import { lists } from "./messages.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { link, refresh } from "./route.js";
import { Search } from "./search.js";
import { button, card, empty, note, table } from "./widgets.js";

export const title = "Partitions";

let search;

export function leave() {
  search = null;
}

export async function load(fleet, place) {
  const queue = chooseQueue(fleet.queues, place, ({ ready }) => ready);
  if (!queue) return { missing: place.queue };
  const scope = { queue: queue.key, kind: "partitions" };
  const own = (search = search?.isFor(scope) ? search : new Search(scope, { toTheEnd: true }));
  await own.read();
  return { queue, survey: own, isBusy: own.isRunning };
}

export function render(fleet, { missing, queue, survey }) {
  if (!queue) return missingQueue(title, missing, fleet);
  const { rows, total, is_complete } = survey.results;
  const to = (partition, id) => link({ view: "messages", queue: queue.key, partition, id });
  const columns = [
    ["Partition", ".name", ({ partition }) => h("a.link", { href: to(partition) }, partition)],
    ["Backlog", ".number", ({ backlog }) => (backlog || is_complete ? count(backlog) : "…")],
    ["Failures", ".number", ({ head }) => head?.failures > 0 && count(head.failures)],
    ["Head", ".clip.wide.outcome", ({ partition, head }) =>
      head && h("a.toned", { href: to(partition, head.id), class: head.error ? "bad" : "warn", title: head.why },
        head.why)],
  ];
  const listed = rows.length > 0 && [table("partitions", columns, rows, ({ partition }) => partition),
    h("footer.pager", note(`${count(rows.length)} of ${count(total)}`))];
  return [
    h(".heading", h("h1", title), queuePicker(fleet.queues, queue, { view: "partitions" })),
    lists(queue, "partitions"),
    card(queue.key, button("Refresh", () => { leave(); refresh(); }), survey.progress(),
      listed || (is_complete && empty("No partition has a backlog or a failing message"))),
  ];
}
