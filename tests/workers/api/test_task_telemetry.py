"""Metrics, spans, logs and the command line know a message's task."""

import json

from tests.support import free_port, wait_until
from tests.support.collector import attributes, over_http
from tests.support.scraping import get, scrape, series
from tests.support.tasks import reaches, send, stored

APP = """
    tasks = TaskQueue("jobs", max_attempts=2, backoff=0, keep_result="1h")

    @tasks.task
    def pack(order: int, note: str = "") -> None:
        logging.getLogger("shop").warning("packing")

    @tasks.task
    async def refund() -> None:
        raise KeyError("no such order")
"""


def test_metrics_spans_and_logs_name_the_task(app, fleet, client):
    shop, port = app(APP), free_port()
    send(client, "from-the-wire")
    packed, _, refused = shop.pack.enqueue(1), shop.pack.enqueue(2), shop.refund.enqueue()

    def by_task():
        found = series(port, "workqueue_task_messages_total")
        assert {each.labels["queue"] for each in found} <= {"jobs"}
        return {(s.labels["task"], s.labels["outcome"]): s.value for s in found if s.value}

    with over_http() as collector:
        env = collector.env | {"OTEL_TRACES_EXPORTER": "otlp"}
        replica = fleet.start(env=env, http=f"127.0.0.1:{port}", log_format="json")
        reaches(refused, "failed")
        expected = {("pack", "processed"): 2, ("refund", "errored"): 1, ("refund", "parked"): 1}
        wait_until(lambda: by_task() == expected)
        for task in ("pack", "refund"):
            assert scrape(port, "workqueue_task_processing_seconds_count", task=task) == 2
        assert scrape(port, "workqueue_messages_total", outcome="processed") == 2
        assert not any("task" in each.labels for each in series(port, "workqueue_messages_total"))
        assert "from-the-wire" not in get(port, "/metrics")[1]
        assert replica.stop() == 0

    assert collector.last("workqueue.task.messages", task="pack", outcome="processed") == 2
    spans = [attributes(each) for each in collector.spans if each.name == "process jobs"]
    named = {each["messaging.message.id"]: each.get("workqueue.task") for each in spans}
    assert (named[packed.id], named[refused.id]) == ("pack", "refund")
    records = [json.loads(line) for line in replica.log.splitlines()]
    for handle, task in ((packed, "pack"), (refused, "refund")):
        assert {each.get("task") for each in records if each.get("message_id") == handle.id} == {
            task
        }


def test_a_text_log_and_the_table_of_dead_letters_name_the_task(app, fleet):
    shop = app(APP)
    packed, _ = shop.pack.enqueue(1), shop.refund.enqueue()

    log = fleet.run("--burst").stderr

    assert any(
        "pack" in line.replace("packing", "") for line in log.split("\n") if packed.id in line
    )
    assert "refund" in fleet.run("dead", "list", "jobs").stdout


def test_enqueue_on_the_command_line_validates_the_arguments(app, fleet, client):
    app(APP)
    good = {"task": "pack", "args": {"order": 7}}
    bad = {
        "order": {"task": "pack", "args": {"order": "seven"}},
        "colour": {"task": "pack", "args": {"order": 7, "colour": "red"}},
        "unpack": {"task": "unpack", "args": {}},
    }

    for cause, message in bad.items():
        done = fleet.run("enqueue", "jobs", json.dumps(message))
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert fleet.run("enqueue", "jobs", json.dumps(good)).returncode == 0

    assert stored(client) == [good]
