// What needs someone, the worst first, with links to the evidence.

import { h } from "./dom.js";
import { link } from "./route.js";
import { badge } from "./widgets.js";

// The worst first.
const TONES = new Map(Object.entries({
  "replica lost": "bad", unreadable: "bad", "no workers": "bad", crashing: "bad", stuck: "bad",
  gated: "warn", failing: "bad", paused: "warn", limited: "warn", behind: "warn",
  working: "good", idle: "quiet",
}));
const LABELS = {
  failing: "Show", delayed: "Show", dead: "Show the dead letters", partitions: "Show the partitions",
  schedules: "Show the schedules",
};

const rankOf = ({ state }) => [...TONES.keys()].indexOf(state);
const stateBadge = (state) => badge(TONES.get(state), state);

/** A badge for each of a queue's problems, or one that says that it has none. */
export function states({ state, problems }) {
  const all = problems.length ? problems.map((each) => each.state) : [state];
  return h(".states", all.map(stateBadge));
}

/** For the whole fleet, or for the `chosen` queue. */
export function advice({ queues, problems, lost_replicas }, chosen) {
  const lost = lost_replicas.filter((each) => !chosen || each.queues.includes(chosen.key));
  const items = [
    ...lost.map(({ replica, reason }) => ({ state: "replica lost", name: replica, reason })),
    ...Object.entries(chosen ? {} : problems).map(([name, problem]) =>
      ({ state: "unreadable", name, reason: `cannot be read: ${problem}` })),
    ...(chosen ? [chosen] : queues).flatMap(({ key, problems }) =>
      problems.map((each) => ({ ...each, name: key }))),
  ].sort((a, b) => rankOf(a) - rankOf(b));
  return items.length > 0 && h("ul.card.advice", { "aria-label": "What needs attention" },
    items.map(({ state, name, reason, see = [] }) =>
      h("li", { key: `${state} ${name}` }, stateBadge(state),
        h("span", h("b", name), " ", withLinks(name, reason, see)))));
}

/** A message's id becomes a link where the reason names it. Links to lists follow the reason. */
function withLinks(queue, reason, places) {
  const to = ({ list, ...narrowed }, label) => {
    const isState = ["failing", "running", "delayed"].includes(list);
    const href = link({ view: isState ? "messages" : list, queue, state: isState && list, ...narrowed });
    return h("a.link", { href }, label);
  };
  const parts = [];
  let rest = reason;
  for (const place of places.filter(({ id }) => id)) {
    const at = Math.max(rest.indexOf(` ${place.id} `), rest.indexOf(` ${place.id},`)) + 1;
    parts.push(rest.slice(0, at), to(place, place.id));
    rest = rest.slice(at + place.id.length);
  }
  const lists = places.filter(({ id }) => !id)
    .map((place) => [" ", to(place, place.match ? "Show the calls" : LABELS[place.list])]);
  return [parts, rest, lists];
}
