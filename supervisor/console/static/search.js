// A search on the server. It holds its rows still, so pages never repeat or skip one, and it runs
// only while this asks it to.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { draw, refresh } from "./route.js";
import { button, note, wantedPage } from "./widgets.js";

// Just opening a long list must not have Redis read all of it.
const READ_UNASKED = 20000;

export class Search {
  results = { rows: [], total: 0, examined: 0, is_complete: false };
  #limit;
  #token;
  #onEnd;
  #path;

  /** `scope` is the queue, the kind of list and the filter. */
  constructor(scope, { toTheEnd, path = "search" }) {
    this.#path = path;
    this.scope = scope;
    this.#limit = toTheEnd ? Infinity : READ_UNASKED;
  }

  get isRunning() {
    return !this.results.is_complete && this.results.examined < this.#limit;
  }

  isFor(scope) {
    return JSON.stringify(scope) === JSON.stringify(this.scope);
  }

  async read() {
    const page = wantedPage();
    try {
      const { search } = await (this.#token ??= post(this.#path, this.scope));
      const results = await get("results", { search, page, advance: this.isRunning });
      const isLatest = page === wantedPage() &&
        (search !== this.results.search || results.examined >= this.results.examined);
      if (isLatest) this.results = { ...results, search };
    } catch (error) {
      const hasExpired = error.status === 410;
      if (hasExpired || !this.results.search) this.#token = null;
      if (!hasExpired) throw error;
      this.results = { ...this.results, examined: 0, is_complete: false };
    }
    if (this.results.is_complete) this.#onEnd?.(true);
  }

  /** Resolves to whether it reached the end, and was not stopped. */
  finish() {
    this.stop();
    this.#limit = Infinity;
    draw();
    refresh();
    return new Promise((resolve) => { this.#onEnd = resolve; });
  }

  stop() {
    this.#limit = 0;
    this.#onEnd?.(false);
  }

  /** How far it has come, unless it has ended. */
  progress() {
    const { examined, total, is_complete } = this.results;
    if (is_complete) return null;
    const toggle = this.isRunning
      ? button("Stop", () => { this.stop(); draw(); })
      : button("Search the rest", () => this.finish());
    return h(".strip.progress", { role: "status" },
      note(`${this.isRunning ? "Searching" : "Stopped"}: ${count(total)} found in ${count(examined)} so far`),
      toggle);
  }
}
