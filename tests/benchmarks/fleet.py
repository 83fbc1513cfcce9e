"""Our side of a trial: `python -m supervisor` with default settings and metrics exported."""

import sys
import time
from contextlib import contextmanager, suppress

import psutil

from .apps import probe
from .receiver import open_receiver
from .rig import APPS, require

MIB = 1024 * 1024


def command(module, *arguments):
    """Run one of the apps as a script."""
    return [sys.executable, "-m", f"{APPS}.{module}", *map(str, arguments)]


@contextmanager
def start_fleet(rig, app="ours", handler="nothing", consumer=None, env=None, **options):
    consumer = consumer or {}
    supervisor = [sys.executable, "-m", "supervisor", "--app", f"{APPS}.{app}"]
    with open_receiver() as metrics:
        env = (env or {}) | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": metrics.endpoint,
            # At the default of a minute, no export would fall inside a trial.
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        }
        with rig.spawn(supervisor, env, handler=handler, consumer=consumer, **options) as process:
            yield Fleet(rig, process, metrics)


@contextmanager
def open_fleet(rig, **options):
    """Start a fleet, and wait until it is idle."""
    with start_fleet(rig, **options) as fleet:
        fleet.wait_for_workers(options.get("consumer", {}).get("processes", 1))
        rig.wait_for_boot(fleet.supervisor)
        yield fleet


class Fleet:
    def __init__(self, rig, supervisor, metrics):
        self._rig, self.supervisor, self.metrics = rig, supervisor, metrics

    def workers(self):
        return self._titled("workqueue worker")

    def wait_for_workers(self, count):
        self._rig.wait(lambda: len(self.workers()) >= count, "the workers to start")

    def sidecars(self):
        return self._titled("workqueue sidecar")

    def relays(self):
        return self._titled("workqueue relay")

    def _titled(self, title):
        found = []
        for child in self.supervisor.children():
            with suppress(psutil.NoSuchProcess):
                if " ".join(child.cmdline()).startswith(title):
                    found.append(child)
        return found

    def worker_rss_mib(self):
        """The largest worker's resident memory, which unlike PSS ignores what others map."""
        return max(worker.memory_info().rss for worker in self.workers()) / MIB

    def stop(self):
        """Stop as a deploy does, and give the seconds that it took."""
        began = time.monotonic()
        self.supervisor.terminate()
        self._rig.wait(lambda: self.supervisor.poll() == 0, "a clean stop", pause=0.002)
        took = time.monotonic() - began
        require(self.metrics.exports, "no metrics were exported")
        return took

    def finish(self, count):
        """Stop, and check in Redis and in the exported metrics that all messages were handled."""
        self._rig.wait_until_empty()
        self.stop()
        self.require_processed(count)

    def require_processed(self, count):
        exported = self.metrics.total("workqueue.messages", queue=probe.KEY, outcome="processed")
        require(exported == count, f"the metrics show {exported} messages processed, not {count}")


def family(process):
    return [process, *process.children(recursive=True)]


def pss_mib(processes):
    """Memory with shared pages split among their users. macOS tells only the private part."""
    usage = [process.memory_full_info() for process in processes]
    return sum(getattr(memory, "pss", memory.uss) for memory in usage) / MIB
