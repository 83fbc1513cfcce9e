"""What the first release left in Redis opens whole, and drains. See make_dump.py."""

import base64

import pytest

from tests.compat import dump, layout
from tests.compat.output import assert_has, json_of
from tests.compat.releases import FIRST_RELEASE
from workers import Queue

STORED = dump.read(FIRST_RELEASE)
IDS = STORED["ids"]

# Each message that has yet to run: its payload, and its next delivery and failures.
WAITING = {
    "leased": (b"leased", 2, 0),
    "plain": (b"plain", 2, 0),
    "returned": (b"returned", 2, 0),
    "suspect": (b"suspect", 3, 0),
    "retrying": (b"retrying", 2, 1),
    "sent-back": (b"sent-back", 2, 0),
    "foreign": (b"foreign", 1, 0),
    "ready": (b"ready \xff\x00", 1, 0),
    "delayed": (b"delayed \xff\x00", 1, 0),
}
PARKED = {
    "killer": (b"killer", 4, 0),
    "raised": (b"raised", 3, 0),
    "rejected": (b"rejected" + b" \xff\x00" * 400, 2, 0),
}
# Each job's stored status, what the backend is still asked to do, and how the job ends.
CLOSE = ["on_complete", "cleanup"]
JOBS = {
    "pending": ("pending", ["launch", "check", *CLOSE], "succeeded"),
    "running": ("processing", ["check", *CLOSE], "succeeded"),
    "erring": ("processing", ["check", *CLOSE], "succeeded"),
    "overdue": ("processing", ["check", "cancel", *CLOSE], "failed"),
    "succeeded": ("succeeded", [], "succeeded"),
    "uncleaned": ("succeeded", ["cleanup"], "succeeded"),
    "failed": ("failed", [], "failed"),
    "stopping": ("cancelled", ["cancel", *CLOSE], "cancelled"),
    "cancelled": ("cancelled", [], "cancelled"),
}

APP = """
from workers.jobs import JobManager, Report

def handle(payload, lease):
    record("run", queue=lease.queue, id=lease.id, payload=payload.hex(),
           delivery=lease.delivery, failures=lease.failures)

for key in ("orders", "{shop}:mail", "a}b"):
    Queue(key, bytes).consumer(concurrency=4, rate="1000/1h")(handle)

ticks = Queue("ticks", str)
ticks.consumer()(lambda _: record("tick"))
ticks.schedule("report", "report", cron="0 0 1 1 *")

def called(method, report=None):
    def call(self, job):
        record("call", method=method, id=job.id, plan=job.spec["plan"])
        return Report.processing() if job.spec["plan"] == "overdue" else report
    return call

class Backend:
    launch = called("launch", Report.processing())
    check = called("check", Report.succeeded())
    cancel, on_complete, cleanup = map(called, ["cancel", "on_complete", "cleanup"])

for name in ("builds", None):
    JobManager(dict, Backend(), name=name)
"""


@pytest.fixture(autouse=True)
def restored(client):
    dump.restore(client, STORED["keys"])


def test_the_dump_holds_every_kind_of_key_owner_and_field(client):
    assert layout.missing_kinds(STORED["keys"]) == []
    for key in layout.PREFIXES:
        owners = [each["name"] for each in client.xpending(key, "workqueue")["consumers"]]
        (worker,) = set(owners) - {b"plain", b"wq:waiting", b"wq:returned", b"wq:suspects"}
        assert len(owners) == 5 and worker.startswith(b"wq:worker.1-")
        fields = {name for _, entry in client.xrange(key) for name in entry}
        assert fields >= {b"traceparent", b"tracestate", b"wq1.id", b"wq1.delivered", b"wq1.dedup"}
    for key in layout.MANAGERS:
        assert all(b"wq1.job" in entry for _, entry in client.xrange(key))


def test_status_finds_and_counts_all_of_it(fleet):
    status = json_of(fleet, "status")

    for key in layout.PREFIXES:
        counts = {"ready": 7, "running": 2, "delayed": 2, "dead": 3, "entries": 9}
        queue = status["queues"][key]
        assert_has(queue, counts | {"paused": key == "{shop}:mail", "group": "workqueue"}, key)
        assert {each["id"] for each in queue["longest_held"]} == {
            IDS[key]["leased"],
            IDS[key]["plain"],
        }
    counts = {"pending": 1, "processing": 3, "succeeded": 2, "failed": 1, "cancelled": 2}
    assert_has(status["jobs"], dict.fromkeys(layout.MANAGERS, counts))
    assert status["queues"]["jobs-queue/v1"]["group"] == "wave-message-stream"


@pytest.mark.parametrize("key", layout.PREFIXES)
def test_dead_letters_read_as_the_release_printed_them(fleet, key):
    ids = [IDS[key][name] for name in PARKED]
    asked = ("list", key) if key == "orders" else ("show", key, *ids)

    killer, raised, rejected = letters = json_of(fleet, "dead", *asked)

    assert_has(letters, STORED["dead"][key])
    assert killer["crashes"] == 3
    assert raised["error"].startswith("Traceback") and "out of stock" in raised["error"]
    assert base64.b64decode(rejected["data_base64"]) == PARKED["rejected"][0]


def test_jobs_read_as_the_release_printed_them(fleet):
    printed = {job["id"]: job for job in STORED["jobs"]}
    listed = {job["id"]: job for job in json_of(fleet, "jobs", "list")}

    assert listed.keys() == printed.keys()
    assert_has(listed, printed)
    for key in layout.MANAGERS:
        for plan, (status, _, _) in JOBS.items():
            assert listed[IDS[key][plan]]["status"] == status
        job_id = IDS[key]["uncleaned"]
        assert_has(json_of(fleet, "jobs", "show", job_id), printed[job_id])


@pytest.mark.parametrize("key", layout.PREFIXES)
def test_dedup_keys_still_hold(key):
    queue = Queue(key, bytes)
    for dedup in ("ready", "delayed", "retrying"):
        assert queue.enqueue(b"again", dedup=dedup) == IDS[key][dedup]
    assert queue.enqueue(b"again", dedup="ended") == IDS[key]["done"]


def test_it_drains_and_leaves_nothing(fleet, client):
    fleet.write_app(APP)
    replica = fleet.start(visibility_timeout="30s")

    fleet.wait_for("run", 2 * len(WAITING))
    assert not fleet.records("run", queue="{shop}:mail")
    json_of(fleet, "resume", "{shop}:mail")
    for key in layout.PREFIXES:
        assert_has(json_of(fleet, "dead", "retry", key, "--all"), {"retried": len(PARKED)})
        for name in ("retrying-late", "delayed-late"):
            assert Queue(key, bytes).cancel(IDS[key][name])
    fleet.wait_for("run", 3 * len(WAITING | PARKED))
    # The stored schedule has missed years of ticks, which one message stands for.
    fleet.wait_for("tick")
    fleet.wait_for("call", 2 * sum(len(calls) for _, calls, _ in JOBS.values()))
    assert replica.stop() == 0

    for key in layout.PREFIXES:
        runs = [
            (run.id, bytes.fromhex(run.payload), run.delivery, run.failures)
            for run in fleet.records("run", queue=key)
        ]
        assert sorted(runs) == sorted(
            (IDS[key][name], *run) for name, run in (WAITING | PARKED).items()
        )
        assert Queue(key, bytes).enqueue(b"again", dedup="ready") == IDS[key]["ready"]
    statuses = {job["id"]: job["status"] for job in json_of(fleet, "jobs", "list")}
    for key in layout.MANAGERS:
        for plan, (_, calls, ending) in JOBS.items():
            made = fleet.records("call", id=IDS[key][plan], plan=plan)
            assert ([call.method for call in made], statuses[IDS[key][plan]]) == (calls, ending)
    assert len(fleet.records("tick")) == 1
    assert layout.left_over(client) == []
