"""Scenarios that longer runs have found, and that the usual seeds do not reach."""

from tests.model.actions import (
    Call,
    CancelJoin,
    Claim,
    Crash,
    Deploy,
    Enqueue,
    Fan,
    In,
    Order,
    Wait,
)


def test_a_suspect_that_its_partition_held_back_still_runs_alone(play):
    calls = (
        Call("m11", {"expires": In(3600.5)}),
        Call("m12", {"partition": "b"}),
        Call("m09", {"partition": "a"}),
        Call("m10", {"priority": -1}),
    )
    first_crash = [Enqueue(calls), Wait(1), Claim(0, 5, starts=False), Crash(0)]
    second_crash = [Claim(0, 10, starts=False), Claim(1, 1), Crash(1)]

    play(
        {"backoff": 0, "ordered": True, "partition_rate": 1},
        [*first_crash, *second_crash, Wait(2), Claim(1, 5), Crash(1)],
    )


def test_a_message_that_its_partition_held_back_is_sent_back_ready(play):
    held_back = [Enqueue((Call("m", {"partition": "a"}),)), Claim(0, 2), Deploy(0), Claim(0, 1)]

    play(
        {"backoff": 0, "partition_rate": 1},
        [*held_back, Order("messages park"), Order("dead retry")],
    )


def test_the_cancel_of_a_join_reports_its_members(play):
    join = Fan((Call("member"),), Call("then"))

    play({"backoff": 0, "on_end": True}, [Enqueue((join,)), CancelJoin("then")])
