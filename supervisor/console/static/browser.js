// A list that can be searched and acted on: a queue's messages, or its dead letters.

import { get } from "./api.js";
import { contentsOf, linkTo } from "./contents.js";
import { closeDrawer, confirmed, say } from "./dialogs.js";
import { h } from "./dom.js";
import { causes, describe, filterBar, filterOf, narrowed } from "./filters.js";
import { count, plural } from "./format.js";
import { orderButtons, orderChosen, orderFound } from "./orders.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { draw, link, linkWith, refresh, route } from "./route.js";
import { Search } from "./search.js";
import { readChosen, Ticks } from "./ticks.js";
import { badge, button, card, empty, pager, table } from "./widgets.js";

/**
 * `list` has the `title`, `kind` and `noun`; `path`, which reads one; `size(queue, filter)`;
 * `columns(rows, now)`; `verbs(state)`; `details(item, now)`; `hint(state)`, for when it is empty;
 * `gone(id)`; and may have `above(queue, filter)`. One that has `states` has rows that change by themselves.
 *
 * A verb has its `action`, `label`, `done` and `consequence`, and may have `whyNot(row, now)`,
 * `whyNotIn` by state, a `confirm` label, and a `stronger` verb that it offers as an `option`.
 */
export class Browser {
  #list;
  #search;
  #sizeAtSearch;
  #ticks = new Ticks();

  constructor(list) {
    this.#list = list;
    this.title = list.title;
  }

  leave() {
    this.#search?.stop();
    this.#search = null;
    this.#ticks.clear();
  }

  async load(fleet, place) {
    const { kind, path, size, states } = this.#list;
    const filter = filterOf(place, Boolean(states));
    const queue = chooseQueue(fleet.queues, place, (each) => size(each, filter) ?? 0);
    if (!queue) return { missing: place.queue };
    if (filter.state && !states.includes(filter.state)) return { queue, filter };
    const scope = { queue: queue.key, kind, ...filter };
    if (!this.#search?.isFor(scope)) {
      this.leave();
      this.#begin(scope);
    } else if (this.#wasEmpty() && size(queue, filter) > this.#sizeAtSearch && !isNarrow(scope)) {
      this.#begin(scope);
    }
    const search = this.#search;
    this.#sizeAtSearch ??= size(queue, filter);
    const ask = (what, id) => id && get(what, { queue: queue.key, id });
    const [item] = await Promise.all([ask(path, place.id), search.read()]);
    if (search === this.#search) await this.#ticks.follow(scope, search.results.rows);
    // An id that is not in this list may be in another.
    const isListed = search.results.rows.some(({ id, is_gone }) => id === filter.match && !is_gone);
    const [moved, named] = await Promise.all(
      [ask("whereabouts", !item && place.id), ask("whereabouts", !isListed && filter.match)]);
    return { queue, filter, search, id: place.id, item, moved, named, isBusy: search.isRunning };
  }

  render(fleet, { missing, queue, filter, search, named }) {
    const { title, kind, size, above } = this.#list;
    if (!queue) return missingQueue(title, missing, fleet);
    return [
      h(".heading", h("h1", title),
        queuePicker(fleet.queues, queue, { view: kind, state: filter.state }, (each) => size(each, filter))),
      above?.(queue, filter),
      search ? this.#card(queue, filter, search, named, fleet.at)
        : h(".card", empty(`There is no state named ${filter.state}`,
          h("a.link", { href: narrowed({ state: null }) }, "Show all live messages"))),
    ];
  }

  detail({ at }, { queue, search, id, item, moved }) {
    if (!id || !queue) return null;
    const { noun, details, verbs, gone } = this.#list;
    const kind = `${noun[0].toUpperCase()}${noun.slice(1)} of ${queue.key}`;
    if (moved) return { kind, id, body: empty(`It is ${moved.state} now`, openLink(queue, moved)) };
    if (!item) return { kind, id, body: empty("It is gone", gone(id)) };
    const offered = verbs(item.state).flatMap((verb) =>
      (verb.stronger && item.state === "running" ? [verb, verb.stronger] : verb));
    const actions = offered.length > 0 && orderButtons(offered, "",
      (verb) => this.#orderSome(verb, search.scope, [item]), (verb) => verb.whyNot?.(item, at), id);
    return { kind, id, body: [details(item, at), contentsOf(item, search.scope)], actions };
  }

  #card(queue, filter, search, named, now) {
    const { results, scope } = search;
    const [size, verbs] = [this.#list.size(queue, filter), this.#list.verbs(filter.state)];
    const isStale = this.#sizeAtSearch != null && size !== this.#sizeAtSearch;
    const all = Object.keys(filter).length ? "all that match" : "all";
    const whyNot = (verb) => (results.total ? verb.whyNotIn?.[filter.state] : "The list is empty.");
    const isBeyondReach = scope.kind === "messages" && queue.key.includes("celery:") && queue.ready > results.reach;
    return card(queue.key,
      h(".actions", { key: JSON.stringify(scope) }, orderButtons(verbs, all, (verb) => this.#orderAll(verb), whyNot)),
      filterBar(scope, button(isStale ? `Now ${count(size)}: refresh` : "Refresh",
        () => this.#again(), { key: "refresh", class: isStale && "accent" })),
      named && h("p.strip.elsewhere", `The message with this id: ${named.state}. `, openLink(queue, named)),
      isBeyondReach && h("p.strip.note",
        `This looks at the oldest ${count(results.reach)} in each of Celery's lists. The commands reach all.`),
      causes(results, filter),
      (this.#search ?? search).progress(),
      results.total > 0
        ? [verbs.length > 0 && this.#selection(verbs, scope, now),
          this.#table(results.rows, verbs.length > 0, now), pager(results)]
        : results.is_complete && !named && this.#nothing(scope));
  }

  #nothing(scope) {
    const { noun, hint } = this.#list;
    if (!isNarrow(scope)) return empty(`No ${noun}s`, hint(scope.state));
    return empty("Nothing matches", scope.match && h("a.link",
      { href: link({ view: "search", match: scope.match }) }, "Search all lists of all queues"));
  }

  #table(rows, hasTicks, now) {
    const present = rows.filter(({ is_gone }) => !is_gone);
    const ifPresent = ([heading, classes, content], at) =>
      [heading, classes, (row) => (row.is_gone ? at === 0 && badge("quiet", "gone") : content(row))];
    const columns = [
      hasTicks && [this.#ticks.box("Select this page", present), ".tick", (row) =>
        !row.is_gone && this.#ticks.box(`Select ${row.known_id}`, [row])],
      ["Id", ".name.mono", ({ id, known_id, is_gone }) =>
        is_gone ? h("s.zero", id) : h("a.link", { href: linkWith({ id }) }, known_id)],
      ...this.#list.columns(present, now).filter(Boolean).map(ifPresent),
    ];
    return table("letters", columns.filter(Boolean), rows, ({ id }) => id);
  }

  /** These buttons are always there, and never stand for more than the ticks. */
  #selection(verbs, scope, now) {
    const { rows } = this.#ticks;
    const whyNot = (verb) => (!rows.length ? "Tick some rows first."
      : rows.every((row) => verb.whyNot?.(row, now)) && verb.whyNot(rows[0], now));
    const clear = () => { this.#ticks.clear(); draw(); };
    const [buttons, why] = orderButtons(verbs, rows.length ? `${count(rows.length)} selected` : "selected",
      (verb) => this.#orderSome(verb, scope, this.#ticks.rows), whyNot);
    return h(".strip.actions.selection", buttons, rows.length > 0 && button("Clear", clear), why);
  }

  /** The verb to carry out, or false. */
  async #confirm(verb, amount, scope, consequence, warnings) {
    const question = `${verb.label} ${plural(amount, this.#list.noun)} of ${scope.queue}?`;
    const answer = await confirmed(question, consequence, verb.confirm ?? verb.label,
      { warnings, option: verb.stronger?.option });
    return answer && (answer.isTicked ? verb.stronger : verb);
  }

  async #orderSome(asked, scope, rows) {
    const { hash } = location;
    const read = await readChosen(scope, rows.map(({ id }) => id), asked.action)
      .catch((error) => say(error.message, "bad"));
    const needsAsking = asked.tone === "bad" || read?.warnings.length > 0;
    // A question is about the page that was on show.
    if (!read || (needsAsking && hash !== location.hash)) return;
    const verb = needsAsking ? await this.#confirm(asked, rows.length, scope, asked.consequence, read.warnings) : asked;
    if (!verb || !(await orderChosen(verb, this.#list.noun, scope, rows))) return;
    this.#ticks.remove(rows);
    // The drawer of one that runs on shows how it ends.
    if (rows.some(({ id, state }) => id === route().id && state !== "running")) closeDrawer();
    this.#again();
  }

  async #orderAll(asked) {
    const { noun, states } = this.#list;
    if (states) this.#begin(this.#search.scope); // so that the question counts what is there now
    const search = this.#search;
    if (!(await search.finish())) return;
    const { results, scope } = search;
    if (!results.total) return say(`No ${noun} matches any more.`, "warn");
    const consequence = `${describe(scope)} ${asked.consequence} Later arrivals are left alone.`;
    const verb = await this.#confirm(asked, results.total, scope, consequence, results.warnings[asked.action]);
    if (!verb) return;
    await orderFound(verb, noun, scope, results);
    if (search === this.#search) this.#ticks.clear();
    this.#again();
  }

  #wasEmpty() {
    return this.#search.results.is_complete && !this.#search.results.total;
  }

  #begin(scope) {
    this.#search?.stop();
    this.#search = new Search(scope, { toTheEnd: isNarrow(scope) });
    this.#sizeAtSearch = null;
  }

  #again() {
    if (this.#search) this.#begin(this.#search.scope);
    refresh();
  }
}

const openLink = (queue, { id, state }) => h("a.link", { href: linkTo(queue.key, id, state) }, "Open it");
const isNarrow = ({ match, task, partition, cause }) => Boolean(match || task || partition || cause);
