"""`messages` and `dead`, as someone on call uses them."""

import json

import pytest

from workers import Queue, TaskQueue

BANK = "TimeoutError in app.charge"


@pytest.fixture
def incident(incident_shop, orders_admin, wait_until):
    """A message in each state, by name. The queue is paused, so that they stay there."""
    fleet, orders = incident_shop(), Queue("orders", dict)
    ids = {
        "running": orders.enqueue({"customer": "ada", "does": "hold"}, headers={"tenant": "7"}),
        "bank": orders.enqueue({"customer": "Zoë", "does": "charge"}),
        "parse": orders.enqueue({"customer": "bob", "does": "parse"}),
        "invalid": orders.enqueue({}),
    }
    fleet.start(visibility_timeout="10m")
    wait_until(lambda: orders_admin.stats().failing == 3)
    wait_until(lambda: next(orders_admin.messages([ids["running"]], whole=False)).progress)
    orders_admin.set_paused(True)
    return ids | {
        "backlog": orders.enqueue({"customer": "cy"}, partition="eu"),
        "delayed": orders.enqueue({"customer": "di"}, delay="1h"),
    }


def test_messages_are_listed_by_state_and_shown_with_their_causes(incident, fleet, ask):
    names = {message_id: name for name, message_id in incident.items()}

    def listed(*filters):
        return [names[each["id"]] for each in ask("messages", "list", "orders", *filters)]

    assert listed() == list(incident)
    assert listed("--state", "delayed") == ["bank", "parse", "invalid", "delayed"]
    assert listed("--state", "failing", "--match", "DID NOT ANSWER FOR ZOË") == ["bank"]
    assert listed("--state", "ready", "--partition", "eu") == ["backlog"]
    running = ask("messages", "show", "orders", incident["running"])
    assert (running["state"], running["progress"], running["error"]) == (
        "running",
        {"page": 3},
        None,
    )
    assert json.loads(running["fields"]["wq1.headers"]) == {"tenant": "7"}
    assert "in charge" in fleet.run("messages", "show", "orders", incident["bank"]).stdout
    causes = {each["cause"]: each["sample"] for each in ask("messages", "causes", "orders")}
    assert causes.pop(BANK)["id"] == incident["bank"]
    assert "http" not in causes.pop("ValidationError in app.ship")["error"]
    assert ["customer: Field required" in cause for cause in causes] == [True]


def test_orders_reach_what_matches_and_never_a_running_message(
    incident, fleet, ask, orders_admin, client
):
    assert ask("messages", "park", "orders", "--all", "--cause", BANK)["parked"] == 1
    outside = [incident["backlog"], incident["delayed"]]
    named = fleet.run("messages", "park", "orders", incident["running"], *outside)
    deleted = ask("messages", "delete", "orders", "--all")

    assert (named.returncode, named.stdout) == (1, "parked 2 messages of orders\n")
    assert f"skipped {incident['running']}: it is running" in named.stderr
    assert (deleted["deleted"], deleted["skipped"]["running"]) == (2, 1)
    letters = {each["id"]: each["cause"] for each in ask("dead", "list", "orders")}
    assert letters == {incident["bank"]: BANK} | dict.fromkeys(outside, "an operator parked it")
    stats = orders_admin.stats()
    assert (stats.ready, stats.running, stats.delayed, stats.failing) == (0, 1, 0, 0)
    assert not client.exists("{orders}:wq1:retries", "{orders}:wq1:turns")


def test_one_cause_among_the_dead_letters_is_found_and_retried(
    fleet, incident_shop, ask, orders_admin
):
    fleet = incident_shop("max_attempts=1")
    orders = [{"customer": f"c{n}.", "does": ("charge", "parse")[n % 2]} for n in range(500)]
    ids = Queue("orders", dict).enqueue_many([*orders, {"customer": "", "does": "reject"}])
    fleet.run("--burst")

    causes = {each["cause"]: each["count"] for each in ask("dead", "causes", "orders")}
    assert causes == {BANK: 250, "ValidationError in app.ship": 250, "no such shop": 1}
    table = fleet.run("dead", "list", "orders", "--match", "c7.").stdout.splitlines()
    assert [line.split()[0] for line in table] == ["ID", ids[7]]
    assert ask("dead", "retry", "orders", "--all", "--cause", BANK)["retried"] == 250
    assert (orders_admin.stats().ready, orders_admin.stats().dead) == (250, 251)


def test_a_task_is_chosen_by_name(ask):
    tasks = TaskQueue("orders")

    @tasks.task
    def invoice(order: int): ...

    @tasks.task
    def remind(order: int): ...

    kept, parked = invoice.enqueue(1), remind.enqueue(1)

    assert ask("messages", "park", "orders", "--all", "--task", "remind")["parked"] == 1
    assert (kept.state().status, parked.state().status) == ("pending", "failed")
    assert ask("dead", "purge", "orders", "--all", "--task", "invoice")["purged"] == 0


@pytest.mark.quick
def test_partitions_with_a_failing_head_come_before_the_longest(
    incident_shop, ask, orders_admin, wait_until
):
    fleet, orders = incident_shop("ordered=True"), Queue("orders", dict)
    head = orders.enqueue({"customer": "ada", "does": "charge"}, partition="broken")
    orders.enqueue({"customer": "ada"}, partition="broken")
    fleet.start()
    wait_until(lambda: orders_admin.stats().failing)
    orders_admin.set_paused(True)
    for number in range(250):
        orders.enqueue_many(
            [{"customer": ""}] * (5 if number == 222 else 1), partition=f"p{number}"
        )
    orders.enqueue_many([{"customer": "in no partition"}] * 9, priority=1)

    broken, longest = ask("messages", "partitions", "orders", "--limit", "2")

    assert (broken["partition"], broken["backlog"], broken["head"]["id"]) == ("broken", 1, head)
    assert longest == {"partition": "p222", "backlog": 5, "head": None}


def test_a_long_name_does_not_widen_the_table_of_partitions(fleet):
    Queue("orders", dict).enqueue({}, partition="x" * 1000)

    lines = fleet.run("messages", "partitions", "orders").stdout.splitlines()

    assert "xxx" in lines[1]
    assert max(map(len, lines)) < 120


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["delete", "orders", "--match", "1"], "or --all"),
        (["delete", "orders", "--all", "--match", ""], "must not be empty"),
        (["delete", "orders", "1-1", "--task", "ship"], "a filter goes with --all"),
        (["delete", "orders", "1-1"], "orders has no message 1-1"),
    ],
)
def test_an_unclear_order_is_refused(refused, client, arguments, cause):
    Queue("orders", int).enqueue(1)

    assert cause in refused("messages", *arguments)
    assert client.xlen("orders") == 1


@pytest.mark.parametrize("command", ["messages", "dead"])
def test_a_mistyped_queue_does_not_pass_for_a_healthy_one(fleet, command):
    Queue("orders", int).enqueue(1, delay="1h")

    assert "is that the queue's key?" in fleet.run(command, "list", "ordrs").stderr
    assert fleet.run(command, "list", "orders").stderr == ""
