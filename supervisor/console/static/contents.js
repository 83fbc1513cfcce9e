// What a message holds, be it live, parked or kept: its cells in a list, and its part of the drawer.

import { download } from "./api.js";
import { say } from "./dialogs.js";
import { h } from "./dom.js";
import { narrowed } from "./filters.js";
import { plural } from "./format.js";
import { link } from "./route.js";
import { button, listing, note } from "./widgets.js";

const lines = (values) => Object.entries(values).map((pair) => pair.join(": ")).join("\n");

export const downloadButton = (label, path, query) =>
  button(label, () => download(path, query).catch((error) => say(error.message, "bad")));

/** A link to one that may be in any list of its queue. */
export function linkTo(queue, id, state) {
  if (state === "parked") return link({ view: "dead", queue, id });
  return link({ view: "messages", queue, id, state: ["succeeded", "cancelled", "expired"].includes(state) && state });
}

export const payloadColumn = ["Payload", ".clip.wide.mono.payload", ({ data }) => data];

/** For `facts`. */
export function identityOf({ task, partition, join, celery, purpose }) {
  return [
    ["Task", task], ["Purpose", purpose], ["Celery's id", celery && h("span.mono", celery.id)],
    ["Partition", partition && h("a.link", { href: narrowed({ partition }) }, partition)],
    [join?.role === "callback" ? "Callback of the join" : "Member of the join",
      join && h("a.link.mono", { href: link({ view: "search", match: join.id }) }, join.id)],
  ];
}

export function contentsOf(item, { queue, kind }) {
  const { id, celery, size, data, result } = item;
  const save = (label, part) => downloadButton(label, "payload", { queue, kind, id, part });
  const isKeptInPart = item.ended_at && !item.is_whole;
  const extent = `${item.is_whole ? "" : "The beginning of "}${plural(size, "byte")}`;
  const texts = [["Arguments", celery?.args], ["Keyword arguments", celery?.kwargs], ["Progress", item.progress],
    ["Steps done", item.steps.join("\n")], ["Headers", lines(item.headers)]];
  const others = lines(item.fields);
  return [
    result && listing("Result", result,
      h(".actions", item.is_result_cut && note("The beginning"), save("Download the result", "result"))),
    texts.map(([name, text]) => text && listing(name, text)),
    (size > 0 || !item.kept_until) &&
      listing("Payload", data, h(".actions", note(extent), !isKeptInPart && save("Download", "payload"))),
    others && listing("Other fields", others),
  ];
}
