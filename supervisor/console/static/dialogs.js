// What appears over the page: the drawer of details, questions, and the outcome of an action.

import { post } from "./api.js";
import { h, patch } from "./dom.js";
import { linkWith, refresh, route } from "./route.js";
import { button } from "./widgets.js";

const [drawer, question, toast] = ["drawer", "question", "toast"].map((id) =>
  document.getElementById(id));
let toastTimer;
let isActing = false;

// A question is about the page behind it, so going back or on withdraws it.
addEventListener("hashchange", () => question.close(""));

export function closeDrawer() {
  drawer.close(); // at once, since the page behind it takes no typing while it is open
  if (route().id) location.hash = linkWith({ id: null });
}
drawer.addEventListener("cancel", closeDrawer);

/** Shows `{kind, id, body, actions}`, or nothing. It covers the page, so it repeats any `alert`. */
export function showDrawer(detail, alert) {
  if (!detail) return drawer.close();
  patch(drawer,
    h("header", h("div", h("p.note", detail.kind), h("h2.mono", detail.id)),
      button("Close", closeDrawer)),
    h(".body", { key: detail.id, class: alert && "stale" }, alert, detail.body),
    detail.actions && h("footer.actions", detail.actions));
  if (!drawer.open) drawer.showModal();
}

/** Resolves to false, or to `{isTicked}`, which is of the checkbox for any `option`. */
export function confirmed(title, consequence, verb, { warnings = [], option } = {}) {
  if (question.open) return false;
  patch(question, h(".ask", { key: {} }, h("h2", title), h("p", consequence),
    warnings.map((warning) => h("p.warning", { role: "alert" }, warning)),
    option && h("label", h("input", { type: "checkbox" }), option),
    h(".actions", button("Go back", () => question.close(""), { autofocus: true }),
      button(verb, () => question.close("yes"), { class: "solid" }))));
  question.returnValue = "";
  question.showModal();
  return new Promise((resolve) => {
    question.onclose = () =>
      resolve(question.returnValue === "yes" && { isTicked: question.querySelector("input")?.checked });
  });
}

/** Runs an action unless one is under way, and then has the page read again. */
export async function exclusively(action) {
  if (isActing) return false;
  isActing = true;
  try {
    return await action();
  } finally {
    isActing = false;
    refresh();
  }
}

/** Posts an action, and says how it went. */
export function act(path, body, describe) {
  return exclusively(() => {
    say("Working…", "busy");
    return post(path, body).then((reply) => say(describe(reply), "good"), (error) => say(error.message, "bad"));
  });
}

export function say(text, tone, control) {
  clearTimeout(toastTimer);
  if (toast.className !== tone) toast.hidePopover(); // showing it anew puts it above an open drawer
  toast.className = tone;
  toast.showPopover();
  const needsReading = tone === "warn" || tone === "bad";
  patch(toast, text, needsReading ? button("Dismiss", () => toast.hidePopover()) : control);
  if (tone === "busy") return;
  toastTimer = setTimeout(() => toast.hidePopover(), needsReading ? 30000 : 4000);
}
