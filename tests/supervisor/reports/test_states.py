"""Each incident, staged with a real fleet, and what `status` then says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.reports.rates import steadied
from tests.support import stays
from workers import Queue
from workers.jobs import JobManager

# With this, a worker's routine record is too rare to be what a test sees.
RARE_RENEWALS = {"visibility_timeout": "10m"}


@pytest.fixture
def orders(redis_url):
    return Queue("orders", dict)


def test_failing_names_the_commonest_error_until_it_is_fixed(
    fleet, incident_shop, orders, status, reaches, ask, wait_until
):
    fleet = incident_shop()
    orders.enqueue_many(
        [{"customer": "ada", "does": does} for does in ("charge", "parse", "charge")]
    )
    fleet.start()
    wait_until(lambda: status()["failing"] == 3)

    stays(lambda: status()["state"] == "failing", 0.3)
    page = fleet.run("status").stdout
    assert "3 failing messages, most often TimeoutError in app.charge" in page
    assert "the bank did not answer for ada" in page

    fleet.release("fixed")
    assert ask("messages", "run", "orders", "--all", "--state", "failing")["made_due"] == 3
    assert reaches("idle")["failing"] == 0


def test_a_hung_handler_is_stuck_until_it_ends(incident_shop, orders, reaches):
    fleet = incident_shop()
    hung = orders.enqueue({"customer": "ada", "does": "hold"})
    fleet.start(warn_timeout="700ms", **RARE_RENEWALS)

    queue = reaches("stuck")
    assert [(each["id"], each["age"] > 0.7) for each in queue["stuck"]] == [(hung, True)]
    assert hung in queue["reason"]

    fleet.release()
    reaches("idle")


@pytest.mark.parametrize("gate", ["lambda: released()", "lambda: hold() or True"])
def test_a_gate_that_is_closed_or_hangs_is_named_until_it_opens(
    incident_shop, orders, reaches, gate
):
    fleet = incident_shop(f"ready={gate}")
    orders.enqueue({"customer": "ada"})
    fleet.start(poll_interval="100ms", **RARE_RENEWALS)

    assert "1 message ready" in reaches("gated")["reason"]
    fleet.release()
    reaches("idle")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ("max_running=1, rate='100/s'", "max_running"),
        ("max_running=3, rate='1/h'", "rate"),
        ("ordered=True", "ordered"),
    ],
)
def test_the_limit_that_binds_is_named(incident_shop, orders, reaches, options, limit):
    fleet = incident_shop(options)
    orders.enqueue_many([{"customer": "ada", "does": "hold"}] * 2, partition="eu")
    fleet.start(**RARE_RENEWALS)

    assert reaches("limited")["reason"] == f"has 1 message ready, held back by {limit}."


def test_a_dead_fleet_that_holds_messages_has_no_workers(incident_shop, orders, reaches):
    fleet = incident_shop()
    orders.enqueue({"customer": "ada", "does": "hold"})
    replica = fleet.start(visibility_timeout="2s")
    fleet.wait_for("start")

    replica.kill()

    assert "1 message held by workers that are gone" in reaches("no workers")["reason"]


def test_an_old_backlog_with_busy_slots_is_behind(incident_shop, client, reaches):
    for number in range(5):
        client.xadd("orders", {"data": '{"customer": "", "does": "hold"}'}, id=f"1000-{number}")
    incident_shop().start().wait_for_workers()
    reaches("behind")


def test_a_slow_rate_reads_true_between_two_messages(fleet, status, wait_until):
    fleet.write_app("""
        orders = Queue("orders", int)
        orders.schedule("often", 1, every="500ms")
        orders.consumer()(lambda number: None)
    """)
    fleet.start(renewal_period="200ms")

    # These readings are milliseconds apart, so their difference alone is 0 or far above 2.
    wait_until(lambda: 1.5 < status()["rates"]["processed"] < 2.5)


@given(st.floats(0.5, 100), st.floats(0, 1), st.integers(2, 8))
def test_a_steady_pace_is_found_at_any_phase_and_ends_with_silence(period, phase, count):
    def rate(silence):
        ages = [silence + period * each for each in range(count)]
        return steadied({"processed": 0}, 1, {"processed": ages}, lag=0)["processed"]

    assert rate(phase * period) == pytest.approx(1 / period, rel=0.05)
    assert rate(4 * period) == 0


def test_a_burst_that_is_over_leaves_no_rate():
    burst = {"processed": [2 + 0.001 * each for each in range(8)]}

    assert steadied({"processed": 0}, 1, burst, lag=5) == {"processed": 0}


@pytest.mark.parametrize("key", ["orders", "{orders}:wq1:dead"])
def test_a_key_of_the_wrong_type_is_named_and_hides_no_other_queue(fleet, client, key):
    client.set(key, "text")
    Queue("mail", int).enqueue(1)

    done = fleet.run("status", "orders", "mail")

    assert done.returncode == 2
    assert f"the key {key!r} has the wrong type: it holds a string" in done.stdout
    assert done.stdout.splitlines()[1].split()[:2] == ["mail", "1"]


def test_jobs_run_between_checks_and_a_cancelled_one_is_stopping(fleet, ask, wait_until):
    fleet.write_app("""
        from workers.jobs import JobManager, Report

        class Builds:
            def launch(self, job):
                return Report.processing()

            def check(self, job):
                record("check", id=job.id)
                return Report.processing()

            def cancel(self, job):
                hold()

        builds = JobManager(dict, Builds(), name="builds", check_interval="300ms")
    """)
    builds = JobManager(dict, name="builds")
    for name in "abcd":
        builds.submit({"id": name})
    fleet.start()
    for name in "abcd":
        fleet.wait_for("check", id=name)

    assert ask("jobs", "cancel", "a")["stopping"] is True
    report = ask("status")

    queue = report["queues"]["{builds}:processing"]
    assert [queue["figures"][name] for name in ("running", "delayed", "retried")] == [4, 0, 0]
    assert (queue["state"], report["jobs"]["{builds}:pending"]["stopping"]) == ("working", 1)
    fleet.release()
    wait_until(lambda: not ask("jobs", "show", "a")["stopping"])
