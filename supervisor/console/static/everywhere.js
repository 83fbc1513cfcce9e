// One search through all queues: their live messages, their dead letters and what they keep.

import { linkTo, payloadColumn } from "./contents.js";
import { h } from "./dom.js";
import { searchForm } from "./filters.js";
import { count } from "./format.js";
import { stateOf } from "./messages.js";
import { link, refresh } from "./route.js";
import { Search } from "./search.js";
import { badge, button, card, empty, table } from "./widgets.js";

export const title = "Search";

const LISTS = { messages: "live messages", dead: "dead letters" };

let search;

export function leave() {
  search = null;
}

export async function load(fleet, { match }) {
  if (!match) return {};
  const scope = { match };
  const own = (search = search?.isFor(scope) ? search : new Search(scope, { toTheEnd: true, path: "search/all" }));
  await own.read();
  return { match, found: own, isBusy: own.isRunning };
}

export function render(fleet, { match, found }) {
  const { rows: groups = [], is_complete } = found?.results ?? {};
  return [
    h("h1", "Search all queues"),
    h(".card.everywhere",
      h(".strip.filters", searchForm({ match }), found && button("Refresh", () => { leave(); refresh(); })),
      found?.progress(),
      is_complete && !groups.length && empty("Nothing matches in any queue",
        "A message that has ended is known only for as long as its keep_result says.")),
    groups.map((group) => findings(group, match)),
  ];
}

function findings({ queue, name, total, problem, rows }, match) {
  const heading = `${queue}: ${LISTS[name] ?? name}`;
  if (problem) return card(heading, null, empty("It cannot be read", problem));
  const isDead = name === "dead";
  const href = link({ view: isDead ? "dead" : "messages", queue, state: !LISTS[name] && name, match });
  const columns = [
    ["Id", ".name.mono", ({ id, known_id, state }) =>
      h("a.link", { href: `${linkTo(queue, id, state ?? "parked")}&${link({ match }).slice(1)}` }, known_id)],
    ["State", ".bare", (row) => (isDead ? badge("bad", "parked") : stateOf(row))],
    rows.some(({ task }) => task) && ["Task", ".wraps", ({ task }) => task && h("span", task)],
    rows.some(({ error, result }) => error || result) &&
      ["Error or result", ".clip.wide.reason", ({ error, result }) => error || result],
    payloadColumn,
  ];
  return card(heading, h("a.link", { href }, total > rows.length ? `All ${count(total)}` : "Open the list"),
    table("letters", columns.filter(Boolean), rows, ({ id }) => id));
}
