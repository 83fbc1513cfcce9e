// Loads what the route asks for once a second, and draws it.

import { get } from "./api.js";
import { dead } from "./dead.js";
import { showDrawer } from "./dialogs.js";
import { h, patch } from "./dom.js";
import * as everywhere from "./everywhere.js";
import { tabLink } from "./filters.js";
import { clock, compact, sum } from "./format.js";
import * as jobs from "./jobs.js";
import * as joins from "./joins.js";
import { messages } from "./messages.js";
import * as overview from "./overview.js";
import * as partitions from "./partitions.js";
import { route } from "./route.js";
import * as schedules from "./schedules.js";
import * as tasks from "./tasks.js";
import { adoptToken } from "./token.js";
import { badge } from "./widgets.js";

const PERIOD = 1000;
const PERIOD_WHILE_BUSY = 50;
// A view has `title` and `render(fleet, own)`, and may have `load(fleet, place)`, which gives
// `own`; `detail(fleet, own)`, which fills the drawer; and `leave()`.
const TABS = new Map([
  ["", overview], ["tasks", tasks], ["messages", messages], ["dead", dead],
  ["joins", joins], ["schedules", schedules], ["jobs", jobs],
]);
const VIEWS = new Map([...TABS, ["partitions", partitions], ["search", everywhere]]);

let shown = null; // the last view that loaded, which stays up while something is wrong
let problem = null;
let turn = 0;
let timer;

async function load() {
  clearTimeout(timer);
  const mine = ++turn;
  adoptToken();
  const place = route();
  // "hashchange" comes some time after the change, and a reply may come between the two.
  const { hash } = location;
  const view = VIEWS.get(place.view) ?? overview;
  for (const other of VIEWS.values()) if (other !== view) other.leave?.();
  // What was loaded for another link must not stand in for this one, even until that has loaded.
  const isSame = shown?.view === view && shown.place.queue === place.queue;
  document.getElementById("view").inert = !isSame;
  let loaded = isSame ? shown : null;
  let trouble;
  try {
    const fleet = await get("fleet", view === overview ? place : {});
    if (mine !== turn) return;
    if (location.hash !== hash) return load();
    if (!view.load) loaded ??= { view, place, fleet };
    trouble = fleet.problem;
    if (!trouble) loaded = { view, place, fleet, own: await view.load?.(fleet, place) };
  } catch (error) {
    trouble = error.message;
  }
  if (mine !== turn) return; // overtaken by a later load
  [shown, problem] = [loaded, trouble];
  document.getElementById("view").inert = false;
  if (!document.hidden) timer = setTimeout(load, shown?.own?.isBusy && !problem ? PERIOD_WHILE_BUSY : PERIOD);
  draw();
}

function draw() {
  const { view, fleet, own } = shown ?? {};
  const main = document.getElementById("view");
  main.classList.toggle("stale", Boolean(problem));
  patch(document.getElementById("bar"), bar(view, fleet));
  const alert = problem && h(".alert", { role: "alert" }, h("strong", problem),
    " Trying again every second.", fleet?.at && ` What is shown below is from ${clock(fleet.at)}.`);
  patch(main, alert, fleet?.at && view.render(fleet, own));
  showDrawer(own?.id && own.id === route().id && view.detail(fleet, own), alert);
  document.title = `${problem ? "Offline" : view.title} · Workqueue`;
}

function bar(current, fleet) {
  const total = (name) => sum(fleet?.queues ?? [], (queue) => queue[name]);
  const alarms = { messages: total("failing"), dead: total("dead") };
  const active = current === partitions ? messages : current;
  const tabs = [...TABS].map(([name, view]) =>
    h("a", { href: tabLink(name), "aria-current": view === active && "page" }, view.title,
      alarms[name] > 0 && badge("bad", compact(alarms[name]))));
  return [
    h("a.brand", { href: "#" }, h("img", { src: "icon.svg", alt: "", width: 24 }), "Workqueue"),
    h("nav.tabs", { "aria-label": "Views" }, tabs),
    problem ? badge("bad", "Offline") : badge("good", "Live"),
  ];
}

addEventListener("hashchange", load);
addEventListener("console:refresh", load);
addEventListener("console:draw", draw);
document.addEventListener("visibilitychange", () => document.hidden || load());
load();
