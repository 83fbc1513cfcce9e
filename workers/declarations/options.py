"""The options of one queue, and how they are worked out from its code and from the settings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator

from workers.core.backoff import BackoffPolicy, to_backoff
from workers.core.errors import ConfigurationError
from workers.core.settings import Count, Name, Period, Seconds, Settings, Size
from workers.core.units import Duration, Rate, format_duration
from workers.features.endings.ending import OnEnd
from workers.features.options import FeatureOptions, FeatureSettings
from workers.features.task_limits.options import TaskLimits


class ConsumerOptions(FeatureOptions, total=False):
    """The options of `Queue.consumer` and of `TaskQueue`."""

    processes: int
    """Worker processes in each replica. 1 by default. In a `Pool` it is not used."""
    concurrency: int
    """Slots in each process: how many messages it works on at once. 1 by default.

    At 1, a sync handler runs on its worker's main thread. In a `Pool` it is not used.
    """
    visibility_timeout: Duration | None
    """How long a lease lasts without renewal. By default the setting of that name, 20 s."""
    poll_interval: Duration | None
    """How often expired leases are looked for, and a closed gate is asked. By default 1 s."""
    timeout: Duration | None
    """A limit on one run, which counts as a failure. There is none by default.

    An async handler is cancelled. If it returns all the same, it is acknowledged. For a sync
    handler, or an async one that still runs 2 s later, the worker is replaced, and is killed once
    its other handlers have ended. A late handler that returns before then is acknowledged.

    A handler whose timeout passes while another blocks the event loop, at least 0.75 s before the
    block ends, runs again uncharged the first five times. Where the culprit is unknown, as when the
    GIL is held, all the worker's messages are treated as after a crash. A timeout in a replica that
    is cut off from Redis is counted when it is back, so the message may get one attempt more than
    `max_attempts`.
    """
    soft_timeout: Duration | None
    """When to raise `SoftTimeoutError` in a sync handler. It must be shorter than any `timeout`.

    At concurrency 1 that also ends a sleep or a socket read. On other threads it is raised at the
    next Python instruction. It never interrupts a call to this library: an enqueue, a step or a
    read of a result raises it before it begins. An async handler is cancelled, as by `timeout`.
    """
    backoff: BackoffPolicy | Duration | None
    """The delay before a retry: a `Backoff`, its first delay, or a function of the failures.

    By default it is `Backoff()` for a `TaskQueue`, and the visibility timeout for a consumer. A
    function gets 1 after the first failure. If it raises, returns no duration or takes over 2 s,
    that is logged and the delay is the visibility timeout.
    """
    max_attempts: int | None
    """After so many failures the message is parked. By default it is retried for ever."""
    max_crashes: int
    """How often a message may crash its worker before it is parked. 3 by default."""


class QueueOverrides(FeatureSettings, frozen=True):
    """What one queue may set, in code or in its own table. None leaves it to the next source."""

    consumer_group: Name | None = None
    processes: Count | None = None
    concurrency: Count | None = None
    visibility_timeout: Period | None = None
    renewal_period: Period | None = None
    max_lease_age: Period | None = None
    poll_interval: Period | None = None
    warn_timeout: Period | None = None
    stall_timeout: Period | None = None
    invalid_timeout: Seconds | None = None
    timeout: Period | None = None
    soft_timeout: Period | None = None
    backoff: Annotated[BackoffPolicy, PlainValidator(to_backoff)] | None = None
    max_attempts: Count | None = None
    max_crashes: Count | None = None
    max_payload_size: Size | None = None
    recycle_after_messages: Count | None = None
    recycle_after_memory: Size | None = None


class QueueOptions(FeatureSettings, frozen=True, arbitrary_types_allowed=True, defer_build=True):
    """All that governs one queue, from values that are checked. Durations are in seconds."""

    consumer_group: str
    group_is_chosen: bool
    visibility_timeout: float
    renewal_period: float
    max_lease_age: float
    poll_interval: float
    warn_timeout: float
    stall_timeout: float
    invalid_timeout: float
    max_payload_size: int
    recycle_after_messages: int | None
    recycle_after_memory: int | None
    processes: int = 1
    concurrency: int = 1
    timeout: float | None = None
    soft_timeout: float | None = None
    backoff: BackoffPolicy | None = None
    max_attempts: int | None = None
    max_crashes: int = 3
    # Only a queue of tasks has these. `reported` is as in features/endings/hooks.lua.
    task_limits: TaskLimits | None = None
    reported: Mapping[str, bool] | None = None
    guest_terms: Mapping[str, object] | None = None
    # Only a task has these.
    keep_result: float | None = None
    retry_on: tuple[type[BaseException], ...] | None = None
    on_end: OnEnd | None = None
    limits: Mapping[str, object] | None = None
    defaults: Mapping[str, object] | None = None

    @property
    def partial_rates(self) -> list[Rate]:
        """Those on some of its messages, under which each start is counted for one message."""
        of_tasks = self.task_limits.rates if self.task_limits else []
        return [*filter(None, [self.partition_rate]), *of_tasks]

    def poll_terms(self) -> dict[str, object]:
        limits = self.task_limits and self.task_limits.terms
        of_tasks = {"task_limits": limits, "on_end": self.reported, **(self.guest_terms or {})}
        return super().poll_terms() | of_tasks


class PoolOverrides(BaseModel, frozen=True, extra="forbid"):
    """What a pool may set, in code or in its own table. None leaves it to the next source."""

    queues: tuple[Name, ...] | None = None
    processes: Count | None = None
    concurrency: Count | None = None
    strict: bool | None = None


def check_timeouts(where: str, soft: float | None, hard: float | None) -> None:
    if soft and hard and soft >= hard:
        raise ConfigurationError(
            f"{where}: soft_timeout ({format_duration(soft)}) must be shorter than timeout "
            f"({format_duration(hard)}), or it would never be raised: lower it, or turn it off"
        )


class FleetSettings(Settings, frozen=True, defer_build=False):
    """The fleet-wide settings, and each queue's and each pool's own table."""

    queues: dict[str, QueueOverrides] = {}  # noqa: RUF012
    pools: dict[Name, PoolOverrides] = {}  # noqa: RUF012

    def for_queue(self, key: str, overrides: QueueOverrides | None = None) -> QueueOptions:
        """The queue's own table beats its options in code, which beat the fleet's settings."""
        chosen: dict[str, Any] = {
            name: value for name, value in self if name in QueueOverrides.model_fields
        }
        own = {
            name: value
            for layer in (overrides, self.queues.get(key))
            for name, value in layer or ()
            if value is not None
        }
        chosen |= own
        visibility = chosen["visibility_timeout"]
        chosen["renewal_period"] = chosen["renewal_period"] or visibility / 4
        chosen["max_lease_age"] = chosen["max_lease_age"] or visibility * 3
        if chosen["renewal_period"] >= visibility:
            raise ConfigurationError(
                f"{f'queue {key!r}: ' if key else ''}the renewal period "
                f"({format_duration(chosen['renewal_period'])}) must be below the visibility "
                f"timeout ({format_duration(visibility)}), or leases expire between renewals. "
                "Lower or unset WORKQUEUE_RENEWAL_PERIOD."
            )
        group_is_chosen = "consumer_group" in own or "consumer_group" in self.model_fields_set
        options = QueueOptions.model_construct(group_is_chosen=group_is_chosen, **chosen)
        options.check_fit(key)
        check_timeouts(f"queue {key!r}", options.soft_timeout, options.timeout)
        return options
