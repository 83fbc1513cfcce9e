"""Every pair of options does what each of the two promises, or is refused with the reason."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from itertools import combinations, product

import pytest

from tests.support import stays
from workers import ConfigurationError, Worker

NEW = [
    "partition",
    "priority",
    "debounce",
    "expires",
    "ordered",
    "partition_max_running",
    "partition_rate",
]
EARLIER = ["delay", "dedup", "max_running", "rate", "gate", "pause", "follow_ups"]
REFUSED = {
    ("debounce", "dedup"): ValueError,
    ("ordered", "partition_max_running"): ConfigurationError,
}
PAIRS = [*combinations(NEW, 2), *product(NEW, EARLIER)]

NAMES = ["a1", "a2", "a3", "b1", "b2", "b3"]
FAILS_ONCE = "a1"
DELAY, INTERVAL = 0.02, 0.02
CONSUMER_OPTIONS = {
    "ordered": True,
    "partition_max_running": 2,
    "partition_rate": f"2/{INTERVAL}s",
    "max_running": 3,
    "rate": f"4/{INTERVAL}s",
}
RATES = {"rate", "partition_rate"}
PARTITIONED = {"partition", "ordered", "partition_max_running", "partition_rate"}


class Trial:
    """Six messages in two partitions, with some that the options must keep from running."""

    def __init__(self, stage, pair):
        self.pair = set(pair)
        self.is_open = "gate" not in pair
        self.running, self.peaks, self.times = Counter(), Counter(), []
        options = {name: CONSUMER_OPTIONS[name] for name in pair if name in CONSUMER_OPTIONS}
        if "gate" in pair:
            options |= {"ready": lambda: self.is_open, "poll_interval": "10ms"}
        # Where lanes wait side by side for their starts, one that misses its own is passed.
        concurrency = 1 if self.pair == {"priority", "rate"} else 8
        self.scene = stage(self.handle, concurrency=concurrency, **options)

    async def handle(self, name, lease):
        """Async, since only then do runs start in the order in which they were claimed."""
        if name == "seed":
            for message in self.messages():
                lease.enqueue_on_ack(message)
            return
        assert lease.partition == (name[0] if self.pair & PARTITIONED else None)
        self.running.update([name[0], "all"])
        self.peaks |= self.running
        self.times.append(self.scene.now())
        await asyncio.sleep(0.002)
        self.running.subtract([name[0], "all"])
        if (name, lease.failures) == (FAILS_ONCE, 0):
            raise ConnectionError

    def messages(self):
        for name in NAMES:
            options = {
                "priority": int(name[1]) - 2,
                "debounce": name,
                "expires": "1h",
                "delay": DELAY * (1 + NAMES.index(name) / 10),
                "dedup": name,
            }
            options = {option: options[option] for option in self.pair & set(options)}
            options["partition"] = name[0] if self.pair & PARTITIONED else None
            if "expires" in options:
                keys = dict.fromkeys(self.pair & {"debounce", "dedup"}, f"late {name}")
                past = {"expires": datetime(2020, 1, 1, tzinfo=UTC)}
                yield self.scene.prepare("expired", **options | keys | past)
            if "debounce" in options:
                yield self.scene.prepare("replaced", **options)
            yield self.scene.prepare(name, **options)
            if "dedup" in options:
                yield self.scene.prepare("duplicate", **options)

    def run(self):
        scene = self.scene
        scene.admin.set_paused("pause" in self.pair)
        self.began = scene.now()
        for message in [scene.prepare("seed")] if "follow_ups" in self.pair else self.messages():
            message.enqueue()
        with Worker(scene.queue):
            if self.pair & {"gate", "pause"}:
                stays(lambda: not scene.started, 0.03)
                self.is_open = True
                scene.admin.set_paused(False)
            scene.expect_counts()
        return [name for name in scene.started if name != "seed"]


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if pair not in REFUSED], ids="+".join)
def test_a_pair_works(stage, pair):
    trial = Trial(stage, pair)
    started = trial.run()
    took = trial.times[-1] - trial.began

    assert sorted(started) == sorted([*NAMES, FAILS_ONCE])
    if "ordered" in pair:
        assert sorted(started, key=lambda name: name[0]) == [FAILS_ONCE, *NAMES]
        assert trial.peaks["a"] == trial.peaks["b"] == 1
    elif "priority" in pair and "delay" not in pair:
        for partition in "ab":
            firsts = [name[1] for name in dict.fromkeys(started) if name[0] == partition]
            # Under a rate, a claim that is slow to start is given back, and loses its priority.
            assert firsts == ["3", "2", "1"] or (RATES & trial.pair and firsts[-1] == "1")
    if "partition_max_running" in pair:
        assert max(trial.peaks["a"], trial.peaks["b"]) <= 2
    if "max_running" in pair:
        assert trial.peaks["all"] <= 3
    if RATES & trial.pair:
        assert took >= INTERVAL
    if "delay" in pair:
        assert trial.times[0] - trial.began >= DELAY
    trial.scene.expect_nothing_left()


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_a_pair_is_refused_by_both_names(stage, pair):
    with pytest.raises(REFUSED[pair]) as refusal:
        Trial(stage, pair).run()
    assert all(name in str(refusal.value) for name in pair)
