"""Replicas of the latest release and of this tree declare one schedule, as in a deploy."""

from tests.support import ROOT, wait_until
from workers import Queue

RECORD = "{ticks}:wq1:schedule:often"
APP = """
ticks = Queue("ticks", str)
ticks.consumer(ready=lambda: False)(lambda message: None)
ticks.schedule("often", os.environ["TEST_REPLICA"], every="50ms")
"""


def test_each_tick_fires_once_while_both_run(fleet, client, latest_release):
    def senders():
        return [fields[b"data"].decode() for _, fields in client.xrange("ticks")]

    def is_once_per_tick():
        """A slow machine may merge ticks, but none comes twice, and so none comes early."""
        since = int(client.hget(RECORD, "since")) // 50
        stored = [int(entry.split(b"-")[0]) // 50 for entry, _ in client.xrange("ticks")]
        return all(at >= tick for tick, at in enumerate(stored, since + 1))

    fleet.write_app(APP)
    old = fleet.start(env=latest_release)
    wait_until(senders)
    new = fleet.start(env={"PYTHONPATH": str(ROOT)})
    schedules = Queue("ticks", str).schedules
    wait_until(lambda: schedules.get("often"))
    before = len(senders())
    wait_until(lambda: len(senders()) > before + 20)
    assert old.stop() == 0
    wait_until(lambda: senders()[-3:] == [new.name] * 3)

    assert senders()[0] == old.name
    assert is_once_per_tick()
    assert schedules.get("often").declared
