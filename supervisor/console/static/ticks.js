// The rows that are ticked, on any page of a list. Only those that are still there count.

import { post } from "./api.js";
import { h } from "./dom.js";
import { draw } from "./route.js";

// Well within the largest request that the server takes.
const CHARACTERS_PER_REQUEST = 15000;

/** Those of the ids that are still there, as `rows`, and the `warnings` for an `action` on them. */
export async function readChosen({ queue, kind }, ids, action) {
  const batches = [];
  let room = 0;
  for (const id of ids) {
    if (room < id.length) {
      batches.push([]);
      room = CHARACTERS_PER_REQUEST;
    }
    batches.at(-1).push(id);
    room -= id.length + 3;
  }
  const replies = await Promise.all(batches.map((some) => post("chosen", { queue, kind, ids: some })));
  return {
    rows: replies.flatMap(({ rows }) => rows),
    warnings: replies.flatMap(({ warnings }) => warnings[action] ?? []),
  };
}

export class Ticks {
  #rows = new Map();

  get rows() {
    return [...this.#rows.values()];
  }

  clear() {
    this.#rows.clear();
  }

  remove(rows) {
    for (const { id } of rows) this.#rows.delete(id);
  }

  /** Drops what has gone. A row keeps the stamp that it was last `shown` with. */
  async follow(scope, shown) {
    const onPage = new Map(shown.map((row) => [row.id, row]));
    const elsewhere = [...this.#rows.keys()].filter((id) => !onPage.has(id));
    for (const row of shown.filter(({ id }) => this.#rows.has(id))) {
      if (row.is_gone) this.#rows.delete(row.id);
      else if (scope.kind !== "dead") this.#rows.set(row.id, row);
    }
    const found = new Map((await readChosen(scope, elsewhere)).rows.map((row) => [row.id, row]));
    for (const id of elsewhere.filter((each) => this.#rows.has(each))) {
      if (found.has(id)) this.#rows.set(id, { ...found.get(id), stamp: this.#rows.get(id).stamp });
      else this.#rows.delete(id);
    }
  }

  box(label, rows) {
    const onchange = ({ target }) => {
      for (const row of rows) this.#rows[target.checked ? "set" : "delete"](row.id, row);
      draw();
    };
    const checked = rows.length > 0 && rows.every(({ id }) => this.#rows.has(id));
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }
}
