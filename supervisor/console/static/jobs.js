// Jobs by status, live, with each one's state and a way to cancel it.

import { get } from "./api.js";
import { downloadButton } from "./contents.js";
import { act, confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { duration, moment, plural } from "./format.js";
import { chooseQueue, missingQueue } from "./picker.js";
import { link, linkWith } from "./route.js";
import {
  ago, badge, button, card, choices, empty, facts, listing, note, pager, table, wantedPage,
} from "./widgets.js";

export const title = "Jobs";

const TONES = new Map(Object.entries(
  { pending: "quiet", processing: "accent", succeeded: "good", failed: "bad", cancelled: "warn" }));

const STOPPING = "Its work may run, and it keeps its place, until a worker has had the backend end it.";

const nameOf = (queue) => queue.match(/^\{(.+)\}:pending$/)?.[1] ?? queue;
const statusOf = ({ status, stopping }) =>
  badge(TONES.get(status), stopping ? `${status}, stopping` : status);
const ranFor = ({ started_at, finished_at, stopping }, now) =>
  started_at && duration((stopping ? now : finished_at ?? now) - started_at);

export async function load({ jobs }, place) {
  const managers = Object.keys(jobs).map((key) => ({ key }));
  const queue = chooseQueue(managers, place, ({ key }) => jobs[key].processing)?.key;
  if (!queue) return { missing: place.queue };
  const status = TONES.has(place.status) ? place.status : "processing";
  const [listed, job] = await Promise.all([
    get("jobs", { queue, status, page: wantedPage() }),
    place.id && get("job", { queue, id: place.id }),
  ]);
  return { queue, status, listed, id: place.id, job };
}

export function render({ jobs, at, problems }, { missing, queue, status, listed }) {
  if (missing) return missingQueue(title, missing, { problems });
  if (!queue) {
    return [h("h1", title), h(".card", empty("No job managers",
      "Declare a JobManager in the app to launch and watch long external work."))];
  }
  const managers = Object.keys(jobs).map((key) =>
    ({ label: nameOf(key), href: link({ view: "jobs", queue: key }), current: key === queue }));
  const statuses = [...TONES.keys()].map((each) => ({
    label: each,
    amount: listed.counts[each],
    href: link({ view: "jobs", queue, status: each }),
    current: each === status,
  }));
  const columns = [
    ["Id", ".name.mono", ({ id }) => h("a.link", { href: linkWith({ queue, id }) }, id)],
    ["Status", ".bare", statusOf],
    ["Latest", ".clip.wide.mono.outcome", ({ error, result, progress }) =>
      error ? h("span.toned.bad", error) : result ?? progress],
    ["Ran for", ".number", (job) => ranFor(job, at)],
    ["Submitted", ".number", ({ submitted_at }) => submitted_at && ago(submitted_at, at)],
  ];
  const stopping = listed.counts.stopping > 0 && h("p.strip.note",
    `Still stopping: ${plural(listed.counts.stopping, "cancelled job")}. ${STOPPING}`);
  const rows = listed.jobs.length
    ? table("jobs", columns, listed.jobs, ({ id }) => id)
    : empty(`No ${status} jobs to list`,
      listed.total > 0 && "A plain producer's jobs are counted, but listed only once claimed.");
  return [
    h(".heading", h("h1", title), managers.length > 1 && choices("Manager", managers)),
    card(nameOf(queue), choices("Status", statuses), stopping, rows, listed.total > 0 && pager(listed)),
  ];
}

export function detail({ at }, { queue, id, job }) {
  if (!id || !queue) return null;
  const kind = `Job of ${nameOf(queue)}`;
  if (!job) return { kind, id, body: empty("It has no record", "It may have expired.") };
  const when = (time) => time && moment(time);
  const texts = { error: "Error", result: "Result", progress: "Progress", cleanup_error: "Error after the end" };
  const rest = h(".actions", note("The beginning"), downloadButton("Download the whole job", "job/file", { queue, id }));
  const body = [
    job.stopping && h("p.note", STOPPING),
    facts([["Status", statusOf(job)], ["Ran for", ranFor(job, at)],
      ["Errors in a row", job.error_streak || null], ["Submitted", when(job.submitted_at)],
      ["Started", when(job.started_at)], ["Finished", when(job.finished_at)]]),
    Object.entries(texts).map(([name, heading]) =>
      job[name] && listing(heading, job[name], job.cut.includes(name) && rest)),
  ];
  const actions = !job.final && button("Cancel job", () => cancel(queue, id), { class: "bad" });
  return { kind, id, body, actions };
}

async function cancel(queue, id) {
  const consequence = "A pending job will not launch, and a running one is stopped.";
  if (await confirmed(`Cancel job ${id} of ${nameOf(queue)}?`, consequence, "Cancel it")) {
    await act("job/cancel", { queue, id }, ({ cancelled }) =>
      cancelled ? "The job is cancelled." : "The job had already ended.");
  }
}
