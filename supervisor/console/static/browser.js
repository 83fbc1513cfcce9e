// A list that can be searched and acted on: a queue's live messages, or its dead letters.

import { download, get } from "./api.js";
import { closeDrawer, confirmed, say } from "./dialogs.js";
import { h } from "./dom.js";
import { causes, describe, filterBar, filterOf } from "./filters.js";
import { count, plural } from "./format.js";
import { orderChosen, orderFound } from "./orders.js";
import { chooseQueue, missingQueue, queuePicker } from "./picker.js";
import { draw, linkWith, refresh, route } from "./route.js";
import { Search } from "./search.js";
import { badge, button, card, empty, listing, note, pager, table } from "./widgets.js";

/**
 * `list` has the `title`, `kind` and `noun`; `path`, which reads one; `size(queue, filter)`;
 * `columns(rows, now)`; `verbs`; `details(item, now)`; `hint`, for when it is empty; and may have
 * `above(queue, filter)`. With `isLive`, its rows change by themselves.
 */
export class Browser {
  #list;
  #search;
  #sizeAtSearch;
  #ticked = new Map(); // id -> the stamp that it was shown with

  constructor(list) {
    this.#list = list;
    this.title = list.title;
  }

  leave() {
    this.#search?.stop();
    this.#search = null;
    this.#ticked.clear();
  }

  async load(fleet, place) {
    const { kind, path, size, isLive } = this.#list;
    const filter = filterOf(place, isLive);
    const queue = chooseQueue(fleet.queues, place, (each) => size(each, filter));
    if (!queue) return { missing: place.queue };
    const scope = { queue: queue.key, kind, ...filter };
    if (!this.#search?.isFor(scope)) {
      this.leave();
      this.#begin(scope);
    } else if (this.#wasEmpty() && size(queue, filter) > this.#sizeAtSearch && !isNarrow(scope)) {
      this.#begin(scope);
    }
    const search = this.#search;
    this.#sizeAtSearch ??= size(queue, filter);
    const [item] = await Promise.all([
      place.id && get(path, { queue: queue.key, id: place.id }), search.read()]);
    for (const { id, stamp } of isLive ? search.results.rows : []) {
      if (stamp && this.#ticked.has(id)) this.#ticked.set(id, stamp);
    }
    return { queue, filter, search, id: place.id, item, isBusy: search.isRunning };
  }

  render(fleet, { missing, queue, filter, search }) {
    const { title, kind, noun, size, above, hint } = this.#list;
    if (!queue) return missingQueue(title, missing, fleet);
    const { results } = search;
    const now = size(queue, filter);
    const isStale = this.#sizeAtSearch != null && now !== this.#sizeAtSearch;
    const all = Object.keys(filter).length ? "all that match" : "all";
    const nothing = isNarrow(search.scope) ? empty("Nothing matches") : empty(`No ${noun}s`, hint);
    return [
      h(".heading", h("h1", title),
        queuePicker(fleet.queues, queue, { view: kind, state: filter.state }, (each) => size(each, filter))),
      above?.(queue, filter),
      card(queue.key,
        h(".actions", { key: JSON.stringify(search.scope) }, this.#list.verbs.map((verb) =>
          button(`${verb.label} ${all}`, () => this.#orderAll(verb),
            { class: verb.tone, disabled: !results.total }))),
        filterBar(search.scope, button(isStale ? `Now ${count(now)}: refresh` : "Refresh",
          () => this.#again(), { key: "refresh", class: isStale && "accent" })),
        causes(results, filter),
        (this.#search ?? search).progress(),
        results.total > 0
          ? [this.#selection(search.scope), this.#table(results.rows, fleet.at), pager(results)]
          : results.is_complete && nothing),
    ];
  }

  detail({ at }, { queue, search, id, item }) {
    if (!id || !queue) return null;
    const { noun, details, verbs, gone } = this.#list;
    const kind = `${noun[0].toUpperCase()}${noun.slice(1)} of ${queue.key}`;
    if (!item) return { kind, id, body: empty("It is gone", gone) };
    const save = () => download("payload", { queue: queue.key, kind: search.scope.kind, id })
      .catch((error) => say(error.message, "bad"));
    const size = `${item.is_whole ? "" : "The beginning of "}${plural(item.size, "byte")}`;
    const body = [details(item, at),
      listing("Payload", item.data, h(".actions", note(size), button("Download", save)))];
    const actions = verbs.map((verb) =>
      button(verb.label, () => this.#orderSome(verb, search.scope, [[id, item.stamp]]),
        { key: `${verb.label} ${id}`, class: verb.tone, disabled: item.state === "running" }));
    return { kind, id, body, actions };
  }

  #table(rows, now) {
    const present = rows.filter(({ is_gone }) => !is_gone);
    const ifPresent = ([heading, classes, content], at) =>
      [heading, classes, (row) => (row.is_gone ? at === 0 && badge("quiet", "gone") : content(row))];
    const columns = [
      [this.#tick("Select this page", present), ".tick", (row) =>
        !row.is_gone && this.#tick(`Select ${row.id}`, [row])],
      ["Id", ".name.mono", ({ id, is_gone }) =>
        is_gone ? h("s.zero", id) : h("a.link", { href: linkWith({ id }) }, id)],
      ...this.#list.columns(present, now).filter(Boolean).map(ifPresent),
    ];
    return table("letters", columns, rows, ({ id }) => id);
  }

  #tick(label, rows) {
    const onchange = ({ target }) => {
      for (const { id, stamp } of rows) this.#ticked[target.checked ? "set" : "delete"](id, stamp);
      draw();
    };
    const checked = rows.length > 0 && rows.every(({ id }) => this.#ticked.has(id));
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  /** These buttons are always there, and never stand for more than the ticks. */
  #selection(scope) {
    const { size } = this.#ticked;
    const what = size ? `${count(size)} selected` : "selected";
    const clear = () => { this.#ticked.clear(); draw(); };
    return h(".strip.actions.selection",
      this.#list.verbs.map((verb) =>
        button(`${verb.label} ${what}`, () => this.#orderSome(verb, scope, [...this.#ticked]),
          { key: verb.label, class: verb.tone, disabled: !size })),
      size > 0 && button("Clear", clear));
  }

  async #orderSome(verb, scope, chosen) {
    const { noun } = this.#list;
    const question = `${verb.label} ${plural(chosen.length, noun)} of ${scope.queue}?`;
    if (verb.tone === "bad" && !(await confirmed(question, verb.consequence, verb.label))) return;
    if (!(await orderChosen(verb, noun, scope, chosen))) return;
    for (const [id] of chosen) this.#ticked.delete(id);
    if (chosen.some(([id]) => id === route().id)) closeDrawer();
    this.#again();
  }

  async #orderAll(verb) {
    const { noun, isLive } = this.#list;
    // A failing message fails again before long, and would then be skipped, so count them anew.
    if (isLive) this.#begin(this.#search.scope);
    const search = this.#search;
    if (!(await search.finish())) return;
    const { results, scope } = search;
    if (!results.total) return say(`No ${noun} matches any more.`, "warn");
    const question = `${verb.label} ${plural(results.total, noun)} of ${scope.queue}?`;
    const consequence = `${describe(scope)} ${verb.consequence} Later arrivals are left alone.`;
    if (!(await confirmed(question, consequence, verb.label))) return;
    await orderFound(verb, noun, results);
    if (search === this.#search) this.#ticked.clear();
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

const isNarrow = ({ match, task, partition, cause }) => Boolean(match || task || partition || cause);
