// The pieces that the views share.

import { h } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { linkWith, route } from "./route.js";

export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), aside), body);

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const note = (...text) => h("span.note", ...text);
export const empty = (title, hint) => h(".empty", h("strong", title), hint && h("p", hint));

/** The second click of a double click does nothing, whichever button is under it by then. */
export const button = (label, action, props) => h("button.button",
  { type: "button", key: label, onclick: ({ detail }) => detail > 1 || action(), ...props }, label);

export function slots(busy, total) {
  const share = total ? Math.min(1, busy / total) : 0;
  return h("span.slots", h("span.meter", h("span", { style: `width: ${share * 100}%` })),
    h("span", count(busy), note(` / ${count(total)}`)));
}

export function ago(at, now) {
  return h("time", { title: moment(at) }, now - at < 1 ? "just now" : `${duration(now - at)} ago`);
}

export const until = (at, now) => h("time", { title: moment(at) }, `in ${duration(Math.ceil(at - now))}`);

/** Links of which one is current. Each choice is `{label, href, current, amount}`. */
export function choices(label, items) {
  return h("nav.choices", { "aria-label": label }, items.map(({ label, href, current, amount }) =>
    h("a", { href, "aria-current": current && "true" },
      label, amount != null && h("span.amount", count(amount)))));
}

/** Each column is `[heading, classes, row => content]`. A phone shows headings in the cells. */
export function table(name, columns, rows, keyOf) {
  const cell = (row) => ([heading, classes, content]) => {
    const inside = content(row);
    // Only as an element does a name keep its width until it is very long.
    const isName = typeof inside === "string" && inside && /\.(name|wraps)\b/.test(classes);
    return h(`td${classes}`, { "data-label": typeof heading === "string" && heading },
      isName ? h("span", inside) : inside);
  };
  return h(".scroll", h(`table.${name}`,
    h("thead", h("tr", columns.map(([heading, classes]) => h(`th${classes}`, heading)))),
    h("tbody", rows.map((row) => h("tr", { key: keyOf(row) }, columns.map(cell(row)))))));
}

export const wantedPage = () => Math.max(1, parseInt(route().page) || 1);

export function pager({ page, size, total }) {
  const last = Math.ceil(total / size);
  const step = (label, to) =>
    to === page || to < 1 || to > last
      ? button(label, null, { disabled: true })
      : h("a.button", { href: linkWith({ page: to }) }, label);
  const range = `${count((page - 1) * size + 1)}–${count(Math.min(total, page * size))}`;
  return h("footer.pager", note(`${range} of ${count(total)}`), last > 1 && h("nav.actions",
    { "aria-label": "Pages" },
    step("First", 1), step("Previous", page - 1), step("Next", page + 1), step("Last", last)));
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", known.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

export function listing(title, text, aside) {
  return h("section.listing", h("header", h("h3", title), aside), h("pre", { tabindex: 0 }, text));
}
