// Which queue a view is about. The URL always names it, and a name is never taken for another.

import { h } from "./dom.js";
import { carried } from "./filters.js";
import { link, linkWith } from "./route.js";
import { choices, empty } from "./widgets.js";

/** The queue that the URL names. If it names none, it is made to name the largest by `size`. */
export function chooseQueue(queues, place, size) {
  if (place.queue) return queues.find(({ key }) => key === place.queue);
  const [largest] = queues.toSorted((a, b) => size(b) - size(a));
  // An id says nothing of its queue, so among several it could open the wrong message.
  if (largest) location.replace(linkWith({ queue: largest.key, id: queues.length === 1 && place.id }));
  return largest;
}

export function queuePicker(queues, current, place, size) {
  return choices("Queue", queues.map((queue) => ({
    label: queue.key, amount: size?.(queue), href: link({ ...carried(), ...place, queue: queue.key }),
    current: queue === current,
  })));
}

export function missingQueue(title, key, { problems }) {
  let why = empty("No queues yet", "Name their module with --app, or enqueue a message.");
  if (key && Object.hasOwn(problems, key)) why = empty(`${key} cannot be read`, problems[key]);
  else if (key) why = empty(`There is nothing named ${key}`, h("a.link", { href: "#" }, "Show all queues"));
  return [h("h1", title), h(".card", why)];
}
