"""Properties of the pure policies. None of them touches Redis or a clock."""

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from redis.crc import key_slot

from supervisor.parent.restarts import HEALTHY_AFTER, RestartPolicy
from workers import Backoff
from workers.broker.keys import keys_of, slot_of
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.engine.execution.failures import charge
from workers.engine.source.batching import HORIZON, MOST_AHEAD, MOST_BYTES, MOST_PENDING, BatchSizer

seconds = st.floats(0, 86_400)
factors = st.floats(1, 1000)
counts = st.integers(1, 10) | st.integers(1, 10**9)
stream_keys = st.text("{}:ab", min_size=1, max_size=8) | st.text(min_size=1)


def options(**in_code):
    return FleetSettings().for_queue("jobs", QueueOverrides(**in_code))


class TestBackoff:
    def test_it_doubles_up_to_its_cap(self):
        backoff = Backoff("500ms", cap="5s", jitter=0)

        assert [backoff(failures) for failures in range(1, 7)] == [0.5, 1, 2, 4, 5, 5]

    @given(seconds, seconds, factors, counts, counts)
    def test_more_failures_never_wait_less_nor_past_the_cap(self, initial, cap, factor, few, more):
        backoff = Backoff(initial, cap=cap, factor=factor, jitter=0)

        assert min(initial, cap) == backoff(1) <= backoff(few) <= backoff(few + more) <= cap

    @given(seconds, st.floats(0, 1), counts)
    def test_jitter_takes_off_at_most_its_share(self, initial, jitter, failures):
        whole = Backoff(initial, jitter=0)(failures)

        assert whole * (1 - jitter) <= Backoff(initial, jitter=jitter)(failures) <= whole

    def test_what_failed_together_does_not_come_back_together(self):
        assert len({Backoff()(3) for _ in range(20)}) > 1

    @pytest.mark.parametrize(
        "wrong", [{"factor": 0.5}, {"factor": float("nan")}, {"jitter": 2}, {"cap": -1}], ids=str
    )
    def test_nonsense_is_refused(self, wrong):
        with pytest.raises(ValueError, match=r"back-off|duration"):
            Backoff(**wrong)


class TestKeys:
    @given(stream_keys)
    def test_a_slot_is_the_one_that_redis_py_works_out(self, key):
        assert slot_of(key) == key_slot(key.encode())

    @given(stream_keys, st.text())
    def test_every_key_lies_in_the_slot_of_its_stream(self, stream, name):
        keys = keys_of(stream)

        assert keys.stream == stream
        assert key_slot((keys.prefix + name).encode()) == key_slot(stream.encode())

    @given(stream_keys, stream_keys)
    @example("orders", "{orders}")
    @example("orders:", "{orders}:")
    def test_two_queues_share_no_key(self, one, other):
        assume(one != other)

        assert not keys_of(one).prefix.startswith(keys_of(other).prefix)


class TestFailure:
    @given(counts)
    def test_without_a_limit_it_is_never_final(self, failures):
        after = charge("boom", failures - 1, options(visibility_timeout=7))

        assert (after.action, after.outcome, after.delay) == ("wait", "errored", 7)

    @given(counts, counts)
    def test_it_is_parked_exactly_from_max_attempts_on(self, failures, limit):
        after = charge("boom", failures - 1, options(max_attempts=limit))

        assert after.action == ("park" if failures >= limit else "wait")
        assert after.error == "boom"

    @given(st.integers(1, 1000))
    def test_the_backoff_sets_the_delay(self, failures):
        policy = options(backoff=lambda failures: f"{failures}m")

        assert charge("boom", failures - 1, policy).delay == failures * 60

    @pytest.mark.parametrize("backoff", [lambda _: 1 / 0, lambda _: None, lambda _: -1])
    def test_a_broken_backoff_leaves_the_visibility_timeout(self, backoff):
        policy = options(backoff=backoff, visibility_timeout=7)

        assert charge("boom", 0, policy).delay == 7

    @given(st.text(st.characters(exclude_categories=()), min_size=1), st.integers(1, 20_000))
    @example("\ud800", 20_000)
    def test_any_error_can_be_stored_and_keeps_its_end(self, text, repeats):
        stored = charge(text * repeats + "the cause", 0, options()).error.encode()

        assert stored.endswith(b"the cause")
        assert len(stored) < 100_000


concurrencies = st.integers(1, 8) | st.integers(1, 10_000)
payload_sizes = st.integers(0, 200) | st.integers(0, 8 * MOST_BYTES)
handler_times = st.floats(0, 0.001) | st.floats(0, 10)
histories = st.lists(st.tuples(st.integers(1, 1000), handler_times, payload_sizes), max_size=30)


def sizer_after(history, concurrency):
    sizer = BatchSizer(concurrency)
    for messages, seconds_each, largest_payload in history:
        sizer.claimed(largest_payload)
        sizer.finished(messages, messages * seconds_each)
    return sizer


def warm_sizer(concurrency):
    return sizer_after([(1000, 1e-6, 100)] * 15, concurrency)


class TestBatchSizer:
    def test_quick_and_small_messages_reach_the_largest_batch(self):
        assert warm_sizer(1).wanted(0, 0) == MOST_AHEAD // 2

    @given(concurrencies, st.lists(st.floats(3 * HORIZON * 1.01, 100)), st.data())
    def test_unknown_or_slow_work_is_claimed_only_for_free_slots(self, concurrency, times, data):
        sizer = sizer_after([(1, each, 100) for each in times], concurrency)
        busy = data.draw(st.integers(0, concurrency))

        assert sizer.wanted(busy, 0) == min(concurrency - busy, MOST_AHEAD)

    @given(st.integers(1, MOST_PENDING), histories, st.integers(0, 999), st.integers(0, 999))
    def test_no_claim_brings_a_worker_to_1000_leases(self, concurrency, past, in_hand, unsettled):
        wanted = sizer_after(past, concurrency).wanted(in_hand, 0, unsettled)

        assert wanted == 0 or in_hand + unsettled + wanted < 1000

    @given(concurrencies, st.floats(1e-6, HORIZON))
    def test_steady_work_is_claimed_no_further_ahead_than_the_horizon(self, concurrency, each):
        sizer = sizer_after([(100, each, 100)] * 15, concurrency)

        assert sizer.ahead * each / concurrency <= HORIZON * 1.001

    @given(concurrencies, histories, st.data())
    def test_a_free_slot_is_always_filled_and_the_count_is_bounded(self, concurrency, past, data):
        busy = data.draw(st.integers(0, concurrency - 1))

        assert 1 <= sizer_after(past, concurrency).wanted(busy, 0) <= MOST_AHEAD

    @given(concurrencies, histories, payload_sizes)
    def test_a_batch_is_bounded_in_bytes_or_is_one_message(self, concurrency, past, size):
        sizer = sizer_after(past, concurrency)

        sizer.claimed(size)

        assert sizer.wanted(0, 0) * size <= max(MOST_BYTES, size)

    @given(concurrencies, histories)
    def test_one_quick_message_at_most_doubles_the_batch(self, concurrency, past):
        sizer = sizer_after(past, concurrency)
        before = sizer.ahead

        sizer.finished(1, 0)

        assert sizer.ahead <= 2 * before + 1

    @given(concurrencies)
    def test_after_a_stall_nothing_is_claimed_ahead(self, concurrency):
        sizer = warm_sizer(concurrency)

        sizer.stalled()

        assert sizer.wanted(concurrency, 0) == 0


lives = st.lists(st.none() | st.floats(0, 2 * HEALTHY_AFTER), max_size=50)


def delays_after(lifetimes):
    """A lifetime of None is a failed boot."""
    policy = RestartPolicy()
    return [policy.delay(lifetime) for lifetime in lifetimes]


class TestRestartPolicy:
    @given(lives)
    def test_delays_are_capped_and_a_failed_boot_always_waits(self, lifetimes):
        for lifetime, delay in zip(lifetimes, delays_after(lifetimes), strict=True):
            assert 0.1 < delay <= 15 if lifetime is None else 0 <= delay <= 0.5

    @given(lives)
    def test_a_healthy_life_wipes_the_slate(self, lifetimes):
        *_, after_health, after_failed_boot = delays_after([*lifetimes, HEALTHY_AFTER, None])

        assert after_health == 0
        assert after_failed_boot <= 0.25

    @pytest.mark.parametrize(("lifetime", "cap"), [(None, 15), (0.1, 0.5)])
    def test_repeated_deaths_wait_longer_each_time_up_to_a_cap(self, lifetime, cap):
        delays = delays_after([lifetime] * 2000)

        assert delays[0] < delays[1] < delays[2] < delays[3]
        assert cap * 0.75 <= delays[-1] <= cap
