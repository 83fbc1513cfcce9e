"""What is known of some runs of one task. Any two can be added, with no loss."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import msgpack

# A run that timed out or crashed has also failed. One that was retried has asked for that, or
# was interrupted.
Verdict: TypeAlias = Literal["succeeded", "failed", "timed_out", "crashed", "retried"]

# What stands for a task's name, here and in the Lua, for the runs of a plain consumer, of messages
# that name no declared task, and of the tasks past the most that are told apart.
HANDLER, UNKNOWN, OTHERS = "(handler)", "(unknown)", "(others)"
MOST_TASKS = 500

# Bucket N has the times up to 2 ** (N / 8) microseconds, so its middle is within 4.5% of each. The
# buckets of our metrics are too wide for a percentile. The first has all up to about 0.1 ms.
_PER_DOUBLING, _FIRST_BUCKET = 8, 53
_FIRST_BOUND = math.exp2(_FIRST_BUCKET / _PER_DOUBLING) / 1e6


@dataclass(slots=True)
class Figures:
    """Times are in seconds. A run that has no time, as after a crash, is in no bucket."""

    succeeded: int = 0
    failed: int = 0
    timed_out: int = 0
    crashed: int = 0
    retried: int = 0
    seconds: float = 0
    longest: float = 0
    buckets: dict[int, int] = field(default_factory=dict)

    def count(self, verdict: Verdict, amount: int = 1) -> None:
        setattr(self, verdict, getattr(self, verdict) + amount)
        if verdict in ("timed_out", "crashed"):
            self.failed += amount

    def observe(self, times: list[float]) -> None:
        """It takes a step for each bucket, and not for each time."""
        buckets, longest, start = self.buckets, max(times, default=0), 0
        self.seconds += sum(times)
        if longest > self.longest:
            self.longest = longest
        if times and longest <= _FIRST_BOUND:  # only for such quick runs does a sort cost much
            buckets[_FIRST_BUCKET] = buckets.get(_FIRST_BUCKET, 0) + len(times)
            return
        times = sorted(times)
        while start < len(times):
            bucket = _bucket_of(times[start])
            end = bisect_right(times, _upper_bound(bucket), start + 1)
            buckets[bucket], start = buckets.get(bucket, 0) + end - start, end

    def add(self, other: "Figures") -> None:
        self.succeeded += other.succeeded
        self.failed += other.failed
        self.timed_out += other.timed_out
        self.crashed += other.crashed
        self.retried += other.retried
        self.seconds += other.seconds
        self.longest = max(self.longest, other.longest)
        for bucket, count in other.buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentile(self, percent: int) -> float | None:
        """The time within which so many of the runs ended."""
        left = math.ceil(sum(self.buckets.values()) * percent / 100)
        for bucket in sorted(self.buckets):
            if (left := left - self.buckets[bucket]) <= 0:
                return min(_upper_bound(bucket - 0.5), self.longest)
        return None

    def as_row(self) -> tuple[object, ...]:
        """As periods.lua stores it."""
        counts = self.succeeded, self.failed, self.timed_out, self.crashed, self.retried
        return *counts, self.seconds, self.longest, self.buckets

    @classmethod
    def of_row(cls, row: list[Any]) -> "Figures":
        row[-1] = dict(row[-1])  # Lua packs an empty table as a list
        return cls(*row)


def pack(by_task: Mapping[str, Figures]) -> bytes:
    rows = {task: figures.as_row() for task, figures in by_task.items()}
    return bytes(msgpack.packb(rows, use_bin_type=False, unicode_errors="replace"))


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False, unicode_errors="replace")


def _bucket_of(seconds: float) -> int:
    return max(_FIRST_BUCKET, math.ceil(_PER_DOUBLING * math.log2(max(seconds * 1e6, 1))))


def _upper_bound(bucket: float) -> float:
    return math.exp2(bucket / _PER_DOUBLING) / 1e6
