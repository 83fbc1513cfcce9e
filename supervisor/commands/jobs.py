"""`jobs list|show|cancel`."""

import argparse
import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count, islice
from typing import Any

from pydantic_core import to_jsonable_python

from supervisor.commands import terminal
from supervisor.commands.terminal import answer, labelled, moment, say, show, show_json, table
from supervisor.reports.jobs import described
from supervisor.reports.states import Fields
from supervisor.reports.targets import find_queues
from workers.core.errors import ConfigurationError
from workers.core.text import shorten
from workers.declarations.options import FleetSettings
from workers.jobs.store import STATUSES, JobState, JobStore, find_stores
from workers.jobs.wire import pending_key, processing_key

_PAGE = 500

_DESCRIPTION = """\
Jobs are the long external work of a JobManager.

  python -m supervisor jobs list --status failed
  python -m supervisor jobs show 5be1c07a9d22
  python -m supervisor jobs cancel 5be1c07a9d22 --name builds

--limit is for each manager. `cancel` exits with 1 if the job had succeeded or failed."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "jobs", help="list, show or cancel jobs", description=_DESCRIPTION
    )
    parser.set_defaults(run=run)
    actions = terminal.add_actions(
        parser,
        list="one line for each job, those that have not ended first",
        show="the whole state of one job",
        cancel="stop one from launching, or have its backend end it",
    )
    actions["list"].add_argument("--status", type=str.lower, choices=STATUSES)
    for name, action in actions.items():
        action.add_argument("--name", help="one manager's name, or the key of its pending queue")
        if name != "list":
            action.add_argument("id", metavar="ID", help="as `jobs list` shows it")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    stores = _stores(settings, args.name)
    if args.action == "list":
        _list(args, stores)
        return 0
    key, state = _find(stores, args.id)
    if args.action == "cancel":
        return _cancel(args, key, stores[key], state)
    (job,) = described(stores[key], [state])
    answer(args, _as_json(key, job), _in_full(key, job))
    return 0


def _stores(settings: FleetSettings, name: str | None) -> dict[str, JobStore]:
    stores = find_stores(find_queues(settings))
    if name is None:
        return stores
    key = name if processing_key(name) else pending_key(name)
    if key not in stores:
        known = f"there are {', '.join(stores)}" if stores else "check --app and the Redis URL"
        raise ConfigurationError(f"there is no job manager named {name!r}: {known}")
    return {key: stores[key]}


def _find(stores: Mapping[str, JobStore], job_id: str) -> tuple[str, JobState]:
    found = {key: state for key, store in stores.items() if (state := store.get(job_id))}
    if not found:
        raise ConfigurationError(f"there is no job {job_id!r}, or it has expired: see `jobs list`")
    if len(found) > 1:
        raise ConfigurationError(f"{' and '.join(found)} each have such a job: choose with --name")
    return found.popitem()


def _list(args: argparse.Namespace, stores: Mapping[str, JobStore]) -> None:
    limit = terminal.limit_of(args)
    listed = {key: list(islice(_all(store, args.status), limit)) for key, store in stores.items()}
    if args.json:
        show_json([_as_json(key, job) for key, jobs in listed.items() for job in jobs])
        return
    if not stores:
        show("there are no job managers: check --app and the Redis URL")
    for key, jobs in listed.items():
        counts = stores[key].counts()
        if stopping := stores[key].stopping()[0]:
            counts["of them still stopping"] = stopping
        show(f"{key}: " + ", ".join(f"{number:,} {status}" for status, number in counts.items()))
        if jobs:
            show(table(("ID", "STATUS", "SUBMITTED", ">ERRORS", "DETAIL"), map(_row, jobs)))
        if len(jobs) == limit:
            show(f"The first {limit:,}: --limit lists more.")


def _cancel(args: argparse.Namespace, key: str, store: JobStore, state: JobState) -> int:
    cancelled = store.cancel(state.id)
    state = store.get(state.id) or state
    (job,) = described(store, [state])
    if args.json:
        show_json(_as_json(key, job))
    elif cancelled:
        show(f"cancelled job {state.id} of {key}")
        if job["stopping"]:
            say("It keeps its place until a worker has had the backend stop its work.")
    if not cancelled:
        say(f"job {state.id} had already ended: {state.status}")
    return 0 if cancelled or state.status == "cancelled" else 1


def _all(store: JobStore, status: str | None) -> Iterator[Fields]:
    seen: set[str] = set()  # a job that changes status meanwhile may be on two pages
    for offset in count(0, _PAGE):
        page = store.list(status, offset, _PAGE)
        if not page:
            return
        yield from described(store, [state for state in page if state.id not in seen])
        seen.update(state.id for state in page)


def _as_json(key: str, job: Fields) -> object:
    return to_jsonable_python({"queue": key, **job})


def _row(job: Fields) -> tuple[object, ...]:
    outcome = job["result" if job["finished_at"] else "progress"]
    detail = shorten(_text(job["cleanup_error"] or job["error"] or outcome), 60)
    return job["id"], _status(job), _text(job["submitted_at"]), job["error_streak"], detail


def _in_full(key: str, job: Fields) -> str:
    fields = {"queue": key, **job, "status": _status(job), "stopping": None}
    return labelled({name: _text(value) for name, value in fields.items()}, indent=15)


def _status(job: Fields) -> str:
    return f"{job['status']}{', stopping' if job['stopping'] else ''}"


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return moment(value.timestamp())
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
