// What narrows a list: a text to search for, a task, a partition and a cause. They live in the URL.

import { h } from "./dom.js";
import { count } from "./format.js";
import { draw, link, linkWith, route } from "./route.js";
import { button, note } from "./widgets.js";

const PHRASES = {
  state: "in the state", match: "containing", task: "of the task", partition: "in the partition",
  cause: "with the cause",
};

const LISTS = ["messages", "dead", "partitions"];
const FEW_CAUSES = 4;
const TAIL = 8;

let showsAllCauses = false;

export function filterOf(place, isLive) {
  const names = Object.keys(PHRASES).filter((name) => isLive || name !== "state");
  return Object.fromEntries(names.filter((name) => place[name]).map((name) => [name, place[name]]));
}

export const narrowed = (changes) => linkWith({ ...changes, page: null, id: null });

/** What is searched for goes along to another queue or list. */
export const carried = ({ match, task } = route()) => ({ match, task });

export function tabLink(view) {
  const here = route();
  const staysInLists = LISTS.includes(view) && LISTS.includes(here.view);
  return link({ view, ...(staysInLists ? { queue: here.queue, ...carried() } : { match: here.match }) });
}

export function describe(filter) {
  const parts = Object.entries(PHRASES).filter(([name]) => filter[name])
    .map(([name, phrase]) => `${phrase} “${filter[name]}”`);
  return parts.length ? `Only those ${parts.join(", ")}.` : "No filter is set.";
}

export function searchForm(scope, ...more) {
  const onsubmit = (event) => {
    event.preventDefault();
    const match = event.target.elements.match.value.trim();
    location.hash = event.submitter?.value === "all" ? link({ view: "search", match }) : narrowed({ match });
  };
  return h("form", { key: JSON.stringify(scope), role: "search", onsubmit },
    h("input", { type: "search", name: "match", value: scope.match, "aria-label": "Search",
      placeholder: "Search ids, payloads, errors, results, headers, partitions, joins and steps" }),
    h("button.button", "Search"), more);
}

export function filterBar(scope, ...more) {
  const chips = ["task", "partition", "cause"].map((name) => scope[name] &&
    h("a.chip", { href: narrowed({ [name]: null }), "aria-label": `Remove the filter by ${name}` },
      note(name), scope[name], " ×"));
  return h(".strip.filters", searchForm(scope, h("button.button", { value: "all" }, "All queues")),
    more, h(".chips", chips));
}

/** A column of links that filter by a field, if any row has it. */
export const filterColumn = (heading, name, rows) => rows.some((row) => row[name]) &&
  [heading, ".wraps", ({ [name]: value }) => {
    const characters = [...(value ?? "")];
    return value && h("a.link.elided", { href: narrowed({ [name]: value }), title: value, "aria-label": value },
      h("span", characters.slice(0, -TAIL).join("")), h("span", characters.slice(-TAIL).join("")));
  }];

/** Only the commonest few, and the chosen one, so that the list itself stays in sight. */
export function causes({ causes: found = [], more_causes }, filter) {
  const shown = found.filter(({ cause }, at) => showsAllCauses || at < FEW_CAUSES || cause === filter.cause);
  const toggle = () => { showsAllCauses = !showsAllCauses; draw(); };
  return found.length > 0 && h("nav.causes", { "aria-label": "Causes" },
    shown.map(({ cause, count: amount, sample }) =>
      h("a", { key: cause, href: narrowed({ cause: cause !== filter.cause && cause }), title: cause,
        "aria-current": cause === filter.cause && "true" },
      h("b", count(amount)), h("span.cause.clip", cause),
      !cause.startsWith(sample.error.slice(0, 80)) && h("span.note.clip", sample.error))),
    found.length > FEW_CAUSES && h(".more",
      button(showsAllCauses ? "Fewer causes" : "More causes", toggle, { key: "toggle" }),
      showsAllCauses && more_causes && note("These are the commonest. Search to see others.")));
}
