"""Runs the commands, and compares all that they and the handles show with the model."""

import argparse
import io
import json
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial

from supervisor.commands import dead, joins, messages, pause
from supervisor.reports import search
from supervisor.reports.joins import unfinished
from supervisor.reports.lists import Filter, Letters, Messages
from supervisor.reports.targets import find_queues
from tests.model import orders
from tests.model.app import KEY
from tests.model.claims import TASK_LIMITS
from tests.model.model import LIVE, WAITING
from tests.model.worker import name_in
from workers import UnknownMessageError

_PARTITION_LIMITS = {"ordered", "partition_max_running", "partition_rate"}


@cache
def _parser():
    parser = argparse.ArgumentParser()
    subparsers = parser.add_subparsers()
    for command in dead, joins, messages, pause:
        command.add_parser(subparsers)
    return parser


@cache
def _parse(*words):
    return _parser().parse_args([*words, "--json"])


class Reports:
    def __init__(self, model, app, settings):
        self.ids, self.join_ids = {}, {}  # by name
        self._model, self._app, self._settings = model, app, settings
        self._admin = find_queues(settings, [KEY])[KEY]
        self._checked_states = {}

    def command(self, *words):
        args = _parse(*words)
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
            args.run(args, self._settings)
        return json.loads(output.getvalue())

    def listed(self, kind, **filters):
        """The rows of `messages list` or `dead list`, by name. A message's id never changes."""
        return self._by_name(kind, self._rows(kind, **filters))

    def _rows(self, kind, **filters):
        lister = (Letters if kind == "dead" else Messages)(self._admin)
        return list(search.matching(lister, Filter(**filters), None, whole=False))

    def _by_name(self, kind, rows):
        found = {name_in(row.data): row for row in rows}
        assert len(found) == len(rows), f"`{kind} list` shows a message twice"
        for name, row in found.items():
            assert self.ids.setdefault(name, row.id) == row.id, f"{name} has a new id"
        return found

    def matching(self, kind, filters):
        """The names that an order with these filters reaches, in the order of the list."""
        found = self.listed(kind, **filters)
        messages = self._model.in_state(*(["dead"] if kind == "dead" else LIVE))
        candidates = [each for each in messages if orders.matches(each, filters)]
        certain = possible = {each.name for each in candidates}
        if (state := filters.get("state")) == "failing":
            certain = possible = {each.name for each in candidates if each.is_failing}
        elif state:
            certain = {each.name for each in candidates if self._states_of(each) == {state}}
            possible = {each.name for each in candidates if state in self._states_of(each)}
        assert certain <= found.keys() <= possible, f"{filters} selects {[*found]}, not {certain}"
        return [*found]

    def expired_in(self, poll):
        """Lazily, since one that the poll both enqueued and dropped was never seen with its id."""
        names = {message_id: name for name, message_id in self.ids.items()}
        return [
            partial(self._expired, names.get(message_id.decode())) for message_id, *_ in poll.ended
        ]

    def _expired(self, name):
        if name and not self._model.messages[name].has_lost_its_id:
            return self._model.messages[name]
        known = {*self.listed("messages"), *self.ids}
        unseen = [each for each in self._model.in_state(*WAITING) if each.name not in known]
        assert unseen, "the poll has dropped a message that nobody sent"
        return unseen[0]

    def check_lease(self, message, lease):
        name = message.name
        agree(f"{name}'s id", lease.id, self.ids.setdefault(name, lease.id))
        agree(f"{name}'s delivery", lease.delivery, message.deliveries)
        agree(f"{name}'s failures", lease.failures, message.failures)
        agree(f"{name}'s partition", lease.partition, message.partition)
        agree(f"{name}'s headers", lease.headers, message.options.get("headers", {}))
        join, state = message.callback_of, lease.join
        shown = state and (state.status, state.failed, [*state.results()])
        results = [
            f"result of {each.name}" if each in join.succeeded else None
            for each in (join.members if join else ())
        ]
        agree(f"{name}'s join", shown, join and (join.status, join.failed, results))

    def take_calls(self):
        """Note and delete the calls of `on_end` that wait, so that the model need not run them."""
        rows = search.matching(Messages(self._admin), Filter(), None, whole=True)
        for row in [*filter(_is_call, rows)]:
            facts = row.fields
            name, failures = name_in(facts["ended.data"]), int(facts["ended.failures"])
            self._app.endings.append((name, json.loads(row.data)["args"]["status"], failures))
            assert self._app.queue.cancel(row.id)

    def forget_lost_ids(self):
        for name in [name for name in self.ids if self._model.messages[name].has_lost_its_id]:
            del self.ids[name]

    def check(self):
        self.forget_lost_ids()
        rows = self._rows("messages")
        if any(map(_is_call, rows)):
            self.take_calls()
            rows = self._rows("messages")
        agree("what on_end hears", sorted(self._app.endings), sorted(self._model.endings))
        self._app.endings, self._model.endings = [], []
        self._check_live(self._by_name("messages", rows))
        if self._model.in_state("dead"):
            self._check_letters()
        self._check_joins()
        for name in self.ids:
            self._check_handle(self._model.messages[name])

    def _check_live(self, rows):
        model = self._model
        live = model.in_state(*LIVE)
        agree("the live messages", sorted(rows), sorted(each.name for each in live))
        for message in live:
            row, states = rows[message.name], self._states_of(message)
            is_shown_failing = message.is_failing and message.state != "leased"
            assert row.state in ({"failing"} if is_shown_failing else states), (
                f"{message} is listed as {row.state}"
            )
            agree(f"{message.name}'s failures", row.failures, message.failures)
        stats, states = self._admin.stats(), list(map(self._states_of, live))
        agree("the total", stats.ready + stats.running + stats.delayed, len(live))
        # The due time of a retry that has vanished counts until a poll comes to it.
        for state in ["running"] if model.in_state("vanished") else ["ready", "running", "delayed"]:
            least, most = states.count({state}), sum(state in each for each in states)
            assert least <= getattr(stats, state) <= most, f"{getattr(stats, state)} are {state}"
        agree("the count of failing", stats.failing, sum(each.is_failing for each in live))
        agree("the count of dead", stats.dead, len(model.in_state("dead")))
        agree("paused", stats.paused, model.is_paused)

    def _states_of(self, message):
        """A retry counts as delayed once a poll has found that its partition holds it back."""
        if message.state == "leased":
            return {"running"}
        if message.state == "successor" or message.due >= self._model.now:
            return {"delayed"}
        is_limited = message.partition and _PARTITION_LIMITS & self._model.options.keys()
        is_limited = is_limited or TASK_LIMITS & self._model.options.keys()
        return {"ready", "delayed"} if is_limited and message.state == "again" else {"ready"}

    def _check_letters(self):
        letters = sorted(self._model.in_state("dead"), key=lambda each: -each.parked)
        shown = [(name, row.failures) for name, row in self.listed("dead").items()]
        agree("the dead letters", shown, [(each.name, each.failures) for each in letters])

    def _check_joins(self):
        rows = list(unfinished({KEY: self._admin}))
        agree("the number of joins", len(rows), len(self._model.joins))
        for row, (name, join) in zip(rows, self._model.joins.items(), strict=True):
            self.join_ids[name] = row["id"]
            shown = [row[each] for each in ("status", "total", "succeeded", "failed")]
            expected = [join.status, len(join.members), len(join.succeeded), join.failed]
            agree(f"the join {name}", shown, expected)

    def _check_handle(self, message):
        """Only when the model's answer changes, since a long scenario has many messages."""
        expected = self._status_of(message)
        if self._checked_states.get(message.name, ()) == expected:
            return
        self._checked_states[message.name] = expected
        handle = self._app.tasks[message.task].handle(self.ids[message.name])
        try:
            state = handle.state()
        except UnknownMessageError:
            state = None
        agree(f"{message.name}'s state", state and (state.status, state.failures), expected)
        if state and state.status == "succeeded":
            agree("the result", handle.result(timeout=0), f"result of {message.name}")

    def _status_of(self, message):
        if message.state == "leased":
            return "cancelled" if message.is_cancelled else "processing", message.failures
        if message.state in (*WAITING, "dead"):
            return "failed" if message.state == "dead" else "pending", message.failures
        return (message.state, message.failures) if self._model.is_known(message) else None


def _is_call(row):
    return b'"on_end:' in row.data


def counts_in(report):
    """What an order reports, without the zeros."""
    counts = {name: value for name, value in report.items() if isinstance(value, int)}
    return +Counter(counts | report["skipped"])


def agree(what, found, expected):
    assert found == expected, f"{what}: the product says {found}, and the model {expected}"
