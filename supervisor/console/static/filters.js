// What narrows a list: a text to search for, a task, a partition and a cause. They live in the URL.

import { h } from "./dom.js";
import { count } from "./format.js";
import { linkWith } from "./route.js";
import { note } from "./widgets.js";

const PHRASES = {
  state: "in the state", match: "containing", task: "of the task", partition: "in the partition",
  cause: "with the cause",
};

export function filterOf(place, isLive) {
  const names = Object.keys(PHRASES).filter((name) => isLive || !["state", "partition"].includes(name));
  return Object.fromEntries(names.filter((name) => place[name]).map((name) => [name, place[name]]));
}

export const narrowed = (changes) => linkWith({ ...changes, page: null, id: null });

export function describe(filter) {
  const parts = Object.entries(PHRASES).filter(([name]) => filter[name])
    .map(([name, phrase]) => `${phrase} “${filter[name]}”`);
  return parts.length ? `Only those ${parts.join(", ")}.` : "No filter is set.";
}

export function filterBar(scope, ...more) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = narrowed({ match: event.target.elements.match.value.trim() });
  };
  const chips = ["task", "partition", "cause"].map((name) => scope[name] &&
    h("a.chip", { href: narrowed({ [name]: null }), "aria-label": `Remove the filter by ${name}` },
      note(name), scope[name], " ×"));
  return h(".strip.filters",
    h("form", { key: JSON.stringify(scope), role: "search", onsubmit },
      h("input", { type: "search", name: "match", value: scope.match, "aria-label": "Search",
        placeholder: "Search ids, payloads and errors" }),
      h("button.button", "Search")),
    more, h(".chips", chips));
}

/** A column of links that filter by a field, if any row has it. */
export const filterColumn = (heading, name, rows) => rows.some((row) => row[name]) &&
  [heading, ".wraps", (row) => row[name] && h("a.link", { href: narrowed({ [name]: row[name] }) }, row[name])];

export function causes({ causes: found = [], more_causes }, filter) {
  return found.length > 0 && h("nav.causes", { "aria-label": "Causes" },
    found.map(({ cause, count: amount, sample }) =>
      h("a", { key: cause, href: narrowed({ cause: cause !== filter.cause && cause }),
        "aria-current": cause === filter.cause && "true" },
      h("b", count(amount)), h("span.cause", cause),
      !cause.startsWith(sample.error.slice(0, 80)) && h("span.note.clip", sample.error))),
    more_causes && h("p.note", "These are the commonest causes. Search to see others."));
}
