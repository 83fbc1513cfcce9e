"""Declarations, bad input and the pure policies."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from tests.workers.jobs.scripted import PENDING, Scripted
from workers import ConfigurationError, InvalidMessageError
from workers.declarations import registry
from workers.jobs import JobManager, UnknownJobError
from workers.jobs.policy import Policy, own_max_duration
from workers.jobs.wire import JobEntry


@pytest.mark.parametrize(
    ("backend", "options", "complaint"),
    [
        (Scripted, {}, "pass an instance"),
        (object(), {}, "needs a method launch"),
        (None, {"name": "a}b"}, "without braces"),
        (None, {"name": ""}, "without braces"),
        (None, {"check_interval": 0}, "check_interval must be above zero"),
        (None, {"keep_for": "soon"}, "keep_for: 'soon' is not a duration"),
        (Scripted(), {"max_running": 0}, "max_running"),
    ],
)
def test_a_bad_declaration_names_its_fault(backend, options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        JobManager(dict, backend, **options)


def test_a_producer_declares_no_consumer_and_needs_no_redis():
    before = registry.consumers()
    JobManager(dict, name="builds")
    assert registry.consumers() == before


def test_cluster_refuses_a_manager_without_a_name(redis_url):
    url = redis_url.replace("redis://", "redis+cluster://").removesuffix("/0")
    with pytest.raises(ConfigurationError, match="give the JobManager a name="):
        JobManager(dict, url=url).submit({})


@pytest.mark.parametrize("spec", [[], {"id": "x" * 1025}, {"max_duration": "a while"}])
def test_a_bad_spec_stores_nothing(manage, client, spec):
    with pytest.raises(InvalidMessageError):
        manage().submit(spec)
    assert client.keys() == []


def test_an_id_under_an_alias_is_still_the_jobs(client):
    class Spec(BaseModel):
        id: str = Field(alias="jobId")

    assert JobManager(Spec, name="builds").submit(Spec(jobId="a")) == "a"
    assert client.xrange(PENDING)[0][1][b"wq1.job"] == b"a"


def test_waiting_for_what_cannot_end(manage):
    builds = manage()
    with pytest.raises(UnknownJobError, match="never submitted"):
        builds.wait("typo")
    assert not builds.cancel("typo")
    with pytest.raises(TimeoutError):
        builds.wait(builds.submit({}), timeout=0)


@pytest.mark.parametrize(
    ("members", "seconds"),
    [
        ({}, None),
        ({"maxDuration": "900000000000"}, 900),
        ({"maxDuration": 900000000000}, 900),
        ({"maxDuration": "0"}, None),
        ({"maxDuration": None}, None),
        ({"maxDuration": "PT15M"}, 900),
        ({"maxDuration": 900}, 900),
        ({"max_duration": "900"}, 900),
    ],
)
def test_a_specs_own_max_duration(members, seconds):
    assert own_max_duration(members, members) == seconds


def test_a_parsed_max_duration_beats_the_wire():
    class Spec(BaseModel):
        max_duration: timedelta

    assert own_max_duration(Spec(max_duration=5), {"maxDuration": "5"}) == 5


@given(st.floats(0.001, 1e6), st.integers(0, 10**6), st.none() | st.floats(0, 1e6))
def test_a_pause_is_bounded_and_never_passes_the_deadline(interval, streak, time_left):
    pause = Policy(interval, 30, 60, None).pause(streak, time_left)
    ceiling = max(interval, min(8 * interval, 30)) if streak else interval
    left = float("inf") if time_left is None else time_left
    assert min(interval, left) <= pause <= min(ceiling, left)


@given(
    st.binary() | st.sampled_from([b'{"id":"a"}', b'{"id":7}', b'{"id":true}', b'{"id":""}']),
    st.dictionaries(st.sampled_from([b"x", b"\xff", b"wq1.id", b"wq1.job"]), st.binary()),
)
def test_any_entry_keeps_its_job_and_its_fields_across_the_move(data, others):
    fields = [part for pair in ({b"data": data} | others).items() for part in pair]
    before = JobEntry.read("pending", "1-0", fields)
    after = JobEntry.read("processing", "2-0", before.moved())

    assert (after.job_id, after.message_id) == (before.job_id, "2-0")
    moved = dict(zip(after.fields[::2], after.fields[1::2], strict=True))
    foreign = {name: text for name, text in others.items() if not name.startswith(b"wq1.")}
    assert ({b"data": data} | foreign).items() <= moved.items()
