"""The journal, gathered by message. Like the checker, it uses no code of the product."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.chaos import terms

# How long a worker may take, after an outage, to reconnect and renew.
RECOVERY = 1.0
# A handler writes its start a little after the library has started its timer.
START_LAG = 0.1
# Process ids are used again, but not within this time.
LONGEST_UNSEEN = 10.0
FAILURES = {"raise", "postpone", "refused", "leak", "timeout"}


class Accepted(NamedTuple):
    queue: str
    kind: str
    id: str | None  # a join does not tell its members' ids
    delay: float
    sent: float


@dataclass(slots=True)
class Run:
    """`end` is its worker's death if the handler never ended, and None if nothing explains it."""

    name: str
    kind: str
    queue: str
    id: str
    delivery: int
    failures: int
    replica: str
    pid: int
    start: float
    receipt_of: int | None
    partition: str | None
    place: int | None
    task: str | None
    end: float | None = None
    verdict: str | None = None
    # These two are known only if the handler wrote its end.
    lost: bool | None = None
    cancelled: bool | None = None

    @property
    def identity(self):
        return self.queue, self.id, self.delivery, self.pid

    @property
    def is_made_by_the_fleet(self):
        return self.queue == terms.RECEIPTS or self.kind in terms.CALLBACKS

    @property
    def failed(self):
        return self.verdict in FAILURES

    @property
    def parks(self):
        return self.verdict == "reject" or (self.failed and self.failures + 1 >= terms.MAX_ATTEMPTS)

    def __str__(self):
        return f"delivery {self.delivery} of {self.name} ({self.kind}, {self.id}, pid {self.pid})"


class Outage(NamedTuple):
    start: float
    end: float
    is_of_all: bool = False

    @property
    def outlasts_a_lease(self):
        """A lease may be a whole renewal period old when an outage begins.

        An outage of Redis itself costs no lease however long it is, since it is the same for all.
        """
        return not self.is_of_all and self.end - self.start >= terms.VISIBILITY - terms.RENEWAL


class History:
    def __init__(self, events):
        self.events = defaultdict(list)
        self.runs = defaultdict(list)
        running = {}
        for event in events:
            if event["event"] == "start":
                running[_identity(event)] = self._add_run(event)
            elif event["event"] == "end" and _identity(event) in running:
                run = running.pop(_identity(event))
                run.end, run.verdict, run.lost = event["at"], event["verdict"], event["lost"]
                run.cancelled = event["cancelled"]
            else:
                self.events[event["event"]].append(event)

        self.accepted = {
            name: Accepted(*facts, event["sent"])
            for event in self.events["accepted"]
            for name, *facts in event["messages"]
        }
        self.unsure = {name for event in self.events["unsure"] for name in event["names"]}
        self.parked = {event["name"]: event for event in self.events["parked"]}
        self.outcomes = {event["name"]: event for event in self.events["outcome"]}
        # Where the answer to a cancel was lost, the state that followed stands in for it.
        self.cancelled = {
            event["name"]: event
            for event in self.events["cancel"]
            if event["answer"] or (event["answer"] is None and event["status"] == "cancelled")
        }
        self._outages = {}
        self._stops = {event["replica"]: event for event in self.events["stop"]}
        self._of_process = defaultdict(list)
        for kind in ("death", "freeze", "sabotage", "worker"):
            for event in self.events[kind]:
                self._of_process[kind, event["pid"]].append(event)
        for event in self.events["sabotage"]:  # a worker that loses a thread exits as in a crash
            worker = self.worker(event["pid"], event["at"])
            death = {"at": max(event["at"], worker["seen"] if worker else 0)}
            self._of_process["death", event["pid"]].append(death)
        for event in self.events["freeze"]:
            self._note_kill_while_frozen(event, running.values())
        for event in self.events["forced"]:
            if run := running.pop(_identity(event), None):
                run.end, run.verdict, run.cancelled = event["at"], "cancelled", True
        for run in running.values():
            self._explain(run)
        for runs in self.runs.values():
            runs.sort(key=lambda run: run.delivery)
        self._with_subprocess = defaultdict(list)
        self._beside_timeouts = defaultdict(list)
        for run in self.all_runs():
            if run.queue in (terms.TIMED, terms.TASKS):
                self._beside_timeouts[run.replica, run.pid].append(run)
            if run.kind in ("forking", "spawning"):
                self._with_subprocess[run.replica, run.pid].append(run)

    def _add_run(self, event):
        run = Run(
            name=event.get("name") or f"{event['kind']} {event['id']}",
            start=event["at"],
            receipt_of=event.get("of"),
            partition=event.get("partition"),
            place=event.get("place"),
            task=event.get("task"),
            failures=event["failures"],
            **{fact: event[fact] for fact in ("kind", "queue", "id", "delivery", "replica", "pid")},
        )
        self.runs[run.name].append(run)
        return run

    def _note_kill_while_frozen(self, freeze, unended):
        """A frozen worker is killed, with all its runs, once one of them has to be stopped."""
        worker = self.worker(freeze["pid"], freeze["since"])
        if not worker or worker["seen"] >= freeze["at"]:
            return
        runs = [run for run in unended if self.worker(run.pid, run.start) is worker]
        is_past_a_timeout = worker["at"] - freeze["since"] > terms.TIMEOUT and any(
            run.queue in terms.WITH_TIMEOUT for run in runs
        )
        if is_past_a_timeout or any(self._ignored_force(run, by=worker["at"]) for run in runs):
            self._of_process["death", freeze["pid"]].append({"at": worker["seen"]})

    def _explain(self, run):
        """A run that wrote no end was killed: by a fault, its timeout, force or a deadline."""
        run.end, worker = self.death_of(run), self.worker(run.pid, run.start)
        if not worker or (run.end is not None and run.end < worker["at"]):
            return
        if run.queue in terms.WITH_TIMEOUT and worker["at"] - run.start > terms.TIMEOUT - START_LAG:
            run.end, run.verdict = max(run.start, worker["seen"]), "timeout"
        elif self._ignored_force(run, by=worker["at"]):
            run.end, run.verdict, run.cancelled = max(run.start, worker["seen"]), "cancelled", True
        elif (
            run.kind == terms.STEPPED  # a step waits for Redis
            and self._was_cut_off_at_the_deadline(run, since=worker["seen"], by=worker["at"])
        ):
            run.end = worker["seen"]

    def all_runs(self):
        return (run for runs in self.runs.values() for run in runs)

    def _ignored_force(self, run, by):
        """Its time to stop counts from when the order was given. The answer comes later."""
        cancel = self.cancelled.get(run.name, {})
        return cancel.get("force") and by - cancel["since"] > terms.TIME_TO_STOP

    def last_needed_at(self, run):
        """Until when its worker had other sync work, which no kill may cut short."""
        ends = [
            _needed_until(other)
            for other in self._beside_timeouts[run.replica, run.pid]
            if other is not run and other.end and other.verdict != "timeout"
        ]
        return min(max([run.start, *ends]), run.end)

    def acks_of(self, name):
        """A follow-up is stored with an ack, so it shows which delivery's ack Redis accepted."""
        return {run.receipt_of for run in self.runs.get(f"receipt {name}", ())}

    def worker(self, pid, at):
        """What was seen of the process that had this id at that time."""
        for worker in self._of_process.get(("worker", pid), ()):
            if worker["since"] - LONGEST_UNSEEN < at < worker["at"]:
                return worker
        return None

    def death_of(self, run):
        """When its worker was killed, if it was. A death is written just before the signal."""
        worker = self.worker(run.pid, run.start)
        deaths = [
            event["at"]
            for event in self._of_process.get(("death", run.pid), ())
            if run.start - RECOVERY
            < event["at"]
            < (worker["at"] + RECOVERY if worker else math.inf)
        ]
        return max(run.start, min(deaths)) if deaths else None

    def is_orphan(self, run, by):
        """Whether its supervisor had been killed."""
        return self.was_stopping(run, by) and self._stops[run.replica]["killed"]

    def was_stopping(self, run, by):
        return run.replica in self._stops and self._stops[run.replica]["at"] <= by

    def had_lost_a_thread(self, run, by):
        """Its worker then stops by itself."""
        return any(event["at"] <= by for event in self._of_process.get(("sabotage", run.pid), ()))

    def may_have_had_a_subprocess(self, run, by):
        """From just before its end until `by`. One that was spawned lasts as long as its worker."""
        return any(
            other.start <= by
            and (other.kind == "spawning" or run.end - RECOVERY <= (other.end or math.inf))
            for other in self._with_subprocess[run.replica, run.pid]
        )

    def outages_around(self, run, until):
        """Those of its replica between the claim, which may precede one, and `until`."""
        return [
            outage
            for outage in self._outages_of(run.replica)
            if outage.start <= until and run.start <= outage.end + RECOVERY
        ]

    def may_have_expired(self, run, by):
        return any(outage.outlasts_a_lease for outage in self.outages_around(run, by))

    def may_be_unsettled(self, run, by):
        """Whether a fault can have kept the run's settlement from Redis."""
        death = self.death_of(run)
        return (
            (death is not None and death <= by)
            or self.may_have_expired(run, by)
            or self._lost_its_dispatcher(run, by)
            or self._was_cut_off_at_the_deadline(run, since=run.end or run.start, by=by)
        )

    def timeouts_of_lost_leases(self, run, by):
        """How many of its message's earlier runs may have reported a timeout late."""
        return sum(
            each.queue in terms.WITH_TIMEOUT
            and each.verdict in ("timeout", None)
            and self.may_have_expired(each, by)
            for each in self.runs[run.name]
            if each.delivery < run.delivery
        )

    def died_before_reporting(self, run):
        """Whether its replica was killed in an outage that had begun by the run's end."""
        return any(
            outage.start <= run.end <= death["at"] <= outage.end + RECOVERY
            for death in self.events["replica death"]
            if death["replica"] == run.replica
            for outage in self.outages_around(run, run.end)
        )

    def _lost_its_dispatcher(self, run, by):
        """Such a worker can send no ack, and may release its leases just before it exits."""
        return any(
            event["thread"] == "dispatcher" and run.start - RECOVERY < event["at"] <= by
            for event in self._of_process.get(("sabotage", run.pid), ())
        )

    def _was_cut_off_at_the_deadline(self, run, since, by):
        """Whether its replica was without Redis from `since` until its drain ran out."""
        if not self.was_stopping(run, by - terms.DRAIN_TIMEOUT):
            return False
        deadline = self._stops[run.replica]["at"] + terms.DRAIN_TIMEOUT
        return any(
            outage.start <= since + RECOVERY and deadline <= outage.end + RECOVERY
            for outage in self.outages_around(run, deadline)
        )

    def unplanned_stalls(self):
        """They excuse nothing, but they may explain a violation."""
        return [
            stall
            for stall in self.events["stall"]
            if not any(
                each.start < stall["at"] and stall["since"] < each.end
                for each in self._outages_of(stall["scope"])
            )
        ]

    def was_redis_down(self, at):
        return any(e["since"] < at < e["at"] for e in self.events["outage"] if not e["scope"])

    def clock_jumped(self, since, until):
        """Whether Redis's clock stepped forward in that time."""
        return any(
            event["step"] > 0 and since <= event["at"] and event["since"] <= until
            for event in self.events["clock"]
        )

    def undisturbed(self, pid, since, until):
        """For how much of that time the worker was neither frozen nor cut off."""
        worker = self.worker(pid, since)
        freezes = [Outage(e["since"], e["at"]) for e in self._of_process.get(("freeze", pid), ())]
        outages = self._outages_of(worker["replica"] if worker else "")
        near = [each for each in outages + freezes if each.start < until]
        near = [each for each in near if since < each.end + RECOVERY]
        lost = sum(min(until, e.end + RECOVERY) - max(since, e.start) for e in _joined(near))
        return until - since - lost

    def _outages_of(self, replica):
        if replica not in self._outages:
            self._outages[replica] = _joined(
                Outage(event["since"], event["at"], is_of_all=not event["scope"])
                for event in self.events["outage"]
                if replica.startswith(event["scope"])
            )
        return self._outages[replica]


def _needed_until(run):
    """One that a fault cut short was at work until then, unless it was past its own timeout."""
    if run.verdict is None and run.queue == terms.TIMED:
        return min(run.end, run.start + terms.TIMEOUT)
    return run.end


def _identity(event):
    return event["queue"], event["id"], event["delivery"], event["pid"]


def _joined(outages):
    """Outages with no time to recover between them are one."""
    joined = []
    for outage in sorted(outages):
        if joined and outage.start < joined[-1].end + RECOVERY:
            start, end, is_of_all = joined[-1]
            joined[-1] = Outage(start, max(end, outage.end), is_of_all and outage.is_of_all)
        else:
            joined.append(outage)
    return joined
