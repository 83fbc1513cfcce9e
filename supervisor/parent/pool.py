"""Keeps every post filled: starts workers, hears them, and replaces those that go."""

import logging
from collections.abc import Callable
from time import monotonic

from supervisor.ipc import messages
from supervisor.ipc.children import explain_exit
from supervisor.parent.worker_handle import Member, Post
from supervisor.plan import Plan
from workers.core.units import format_duration
from workers.telemetry import catalogue
from workers.telemetry.metrics import Histogram, Series, Totals

log = logging.getLogger(__name__)

# How long past its `timeout` a worker may stay silent before a held GIL is taken for the cause.
_SILENCE_PAST_TIMEOUT = 1.0


class Crew:
    def __init__(
        self, plan: Plan, method: str, totals: Totals, release: Callable[[messages.Release], None]
    ) -> None:
        self.members: list[Member] = []
        self.posts = [
            Post(key, place, options)
            for key, consumer in plan.consumers().items()
            for options in [consumer.options(plan.settings)]
            for place in range(options.processes)
        ]
        self.is_stopping = False
        self.first_boot_failure: str | None = None
        self.anyone_was_cut_short = False
        self._plan = plan
        self._method = method
        self._totals = totals
        self._release = release
        self._warned: set[str] = set()

    def tend(self) -> None:
        for member in list(self.members):
            status = member.child.reap()  # first, so that its last words are read below
            for report in member.child.channel.receive():
                self._hear(member, report)
            if status is None:
                self._keep_deadlines(member)
            else:
                self._bury(member, status)
        if not (self.is_stopping or self.first_boot_failure):
            for post in self.posts:
                self._fill(post)

    def why_not_ready(self) -> str | None:
        serving = [each for each in self.members if each.ready_at and not each.has_withdrawn]
        for member in self.members:
            if member.vitals and member.vitals.outage:
                return member.vitals.outage
        unserved = {post.queue for post in self.posts} - {each.post.queue for each in serving}
        return f"no worker is ready for {', '.join(sorted(unserved))}" if unserved else None

    def _fill(self, post: Post) -> None:
        """A successor boots while the worker that it replaces still serves, and then takes over."""
        present = [member for member in self.members if member.post is post]
        leaving = [member for member in present if member.leaving_because]
        successor = next((member for member in present if not member.leaving_because), None)
        if successor is None:
            if monotonic() >= post.fill_at:
                self.members.append(Member(self._plan, self._method, post))
        elif successor.ready_at and not successor.has_begun:
            for member in leaving:
                member.close(deadline=float("inf"))
            if all(member.has_withdrawn or member.is_silent for member in leaving):
                successor.begin()

    def _hear(self, member: Member, report: object) -> None:
        member.heard_at = monotonic()
        match report:
            case messages.Beat(totals, vitals):
                self._totals.add(totals)
                member.vitals = vitals
            case messages.Ready(warnings):
                member.ready_at = monotonic()
                member.post.has_booted = True
                member.log(logging.INFO, "is ready")
                for warning in sorted(set(warnings) - self._warned):
                    self._warned.add(warning)
                    log.warning(warning, extra={"queue": member.post.queue})
            case messages.BootFailed(cause):
                member.boot_failure = cause
            case messages.Retiring(cause):
                member.leaving_because = cause
                if cause == "signal":
                    member.close(monotonic() + self._plan.settings.drain_timeout)
                    # The same signal is probably on its way to us.
                    member.post.fill_at = monotonic() + 0.1
            case messages.Withdrawn():
                member.has_withdrawn = True
            case messages.Quiescent():
                member.is_quiescent = True
            case messages.Stuck(endings):
                member.endings = endings
                member.log(logging.WARNING, "is killed to end a handler that is past its timeout")
                member.kill("timeout")
            case messages.Closed(cleanly):
                member.closed_cleanly = cleanly

    def _keep_deadlines(self, member: Member) -> None:
        options, boot_timeout = member.post.options, self._plan.settings.boot_timeout
        if monotonic() >= member.kill_at:
            if not member.killed_because:
                member.log_unfinished()
            member.kill("deadline")
        elif member.killed_because:
            return
        elif member.ready_at is None:
            if monotonic() - member.started_at > boot_timeout:
                outage = member.vitals and member.vitals.outage
                member.boot_failure = (
                    f"it was not ready within {format_duration(boot_timeout)} "
                    f"(WORKQUEUE_BOOT_TIMEOUT): {outage or 'its lifespan is still starting'}"
                )
                member.kill("boot", after_stacks=not outage)
        elif options.timeout and member.silent_for > options.timeout + _SILENCE_PAST_TIMEOUT:
            self._kill_silent(member, "timeout", "its handler's timeout")
        elif member.silent_for > options.stall_timeout:
            self._kill_silent(member, "stall", "the stall timeout")

    def _kill_silent(self, member: Member, because: str, limit: str) -> None:
        member.log(
            logging.ERROR,
            f"has been silent for {format_duration(member.silent_for)}, past {limit}, and is "
            "killed; most likely a handler holds the GIL. Its stacks follow.",
        )
        member.kill(because, after_stacks=True)

    def _bury(self, member: Member, status: int) -> None:
        """The worker has been reaped, so now, and only now, its leases can be released."""
        self.members.remove(member)
        member.child.channel.close()
        post, killed = member.post, member.killed_because
        died = killed is None and member.closed_cleanly is None
        if member.has_begun and not member.closed_cleanly:
            self._release(
                messages.Release(
                    member.name,
                    post.queue,
                    crashed=not self.is_stopping and (died or killed == "stall"),
                    timed_out=killed == "timeout" and not member.endings,
                    endings=member.endings,
                )
            )
        if died and member.ready_at:
            member.log(logging.ERROR, explain_exit(status))
        if self.is_stopping:
            self._record_drain(member, finished=member.closed_cleanly is not None)
            return

        cause = "crash" if died else member.leaving_because or killed or "crash"
        if member.ready_at is None and not member.leaving_because:
            cause = "boot"
            self._note_failed_boot(member, member.boot_failure or f"it {explain_exit(status)}")
        elif not (died or killed):
            member.log(logging.INFO, f"has retired ({cause})")
        self._totals.count(Series(catalogue.RESTARTS, post.queue, cause))
        if not member.leaving_because:
            served_for = monotonic() - member.ready_at if member.ready_at else None
            post.fill_at = monotonic() + post.restarts.delay(served_for)

    def _note_failed_boot(self, member: Member, cause: str) -> None:
        if member.post.has_booted:
            member.log(logging.ERROR, f"failed to boot, and will be tried again: {cause}")
        elif not self.first_boot_failure:
            self.first_boot_failure = f"the worker of {member.post.queue!r} failed to boot: {cause}"

    def _record_drain(self, member: Member, *, finished: bool) -> None:
        self.anyone_was_cut_short |= not finished
        if member.closing_since is not None:
            series = Series(catalogue.DRAIN, member.post.queue, "clean" if finished else "killed")
            self._totals.observe(series, Histogram.of([monotonic() - member.closing_since]))
