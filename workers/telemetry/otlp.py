"""Pushes a replica's metrics to wherever the `OTEL_*` variables say, away from the work."""

import logging
import operator
import threading
import time
from collections.abc import Callable, Iterable

from opentelemetry.sdk.metrics.export import MetricExportResult

from workers.core.clock import monotonic
from workers.telemetry import otel_env, sdk
from workers.telemetry.metrics import Histogram, Snapshot, Totals

log = logging.getLogger(__name__)

# A collector that is down or slow costs a shutdown no more than this many seconds. One that is
# only slow to answer has the data by then.
_PATIENCE = 0.75


def start_exporter(
    collect: Callable[[], Snapshot], instance: str, *, resumed: bool = False
) -> "Exporter | None":
    """None unless metrics are asked for. `resumed`: another process has exported these totals."""
    if not (names := otel_env.exporters("metrics")):
        return None
    try:
        return Exporter([_Destination(name, collect, instance, resumed) for name in names])
    except Exception as error:
        log.error("no metrics will be pushed: %s. Check the OTEL_* variables.", error)
        return None


def wait_briefly_for(exports: Iterable[Callable[[], object]], timeout: float) -> None:
    """Run last exports side by side, and abandon those that are late."""
    deadline = monotonic() + min(timeout, _PATIENCE)
    threads = [threading.Thread(target=each, name="last export", daemon=True) for each in exports]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - monotonic()))
    if any(thread.is_alive() for thread in threads):
        log.warning("the collector has not confirmed the last telemetry: leaving without waiting")


class Exporter:
    def __init__(self, destinations: list["_Destination"]) -> None:
        self._destinations = destinations
        self._closed = threading.Event()
        for each in destinations:
            threading.Thread(target=self._repeat, args=[each], name="metrics", daemon=True).start()

    def close(self, timeout: float) -> None:
        """Export once more, without queueing behind an export that is stuck."""
        self._closed.set()
        wait_briefly_for([each.export for each in self._destinations], timeout)

    def _repeat(self, destination: "_Destination") -> None:
        while not self._closed.wait(otel_env.export_interval()):
            destination.export()


class _Destination:
    """One of the SDK's exporters, and what it has been sent so far."""

    def __init__(
        self, name: str, collect: Callable[[], Snapshot], instance: str, resumed: bool
    ) -> None:
        self._collect = collect
        self._exporter = sdk.metric_exporter(name)
        self._resource = sdk.replica_resource(instance)
        self._delta = otel_env.prefers_delta() and name == "otlp"
        self._lock = threading.Lock()
        # Not knowing how far the other process got, leave out an interval rather than repeat all.
        self._sent = (collect().totals.copy(), time.time()) if resumed and self._delta else None

    def export(self) -> None:
        try:
            self._export()
        except Exception:
            log.exception("could not export metrics")

    def _export(self) -> None:
        with self._lock:
            snapshot, now = self._collect(), time.time()
            before, self._sent = self._sent, (snapshot.totals.copy(), now)
        if self._delta and before:
            snapshot = Snapshot(_increase(before[0], snapshot.totals), snapshot.gauges, before[1])
        data = sdk.metrics_data(snapshot, now, self._resource, self._delta)
        result = MetricExportResult.FAILURE
        try:
            result = self._exporter.export(data)
        except OSError as error:  # older exporters raise if the collector is down
            log.error("could not export metrics: %s", error)
        finally:
            if result is not MetricExportResult.SUCCESS:
                self._sent = before  # the next delta then covers this one's time too


def _increase(before: Totals, after: Totals) -> Totals:
    increase = after.copy()
    for series, count in before.counters.items():
        increase.count(series, -count)
    for series, (buckets, total) in before.histograms.items():
        increase.observe(series, Histogram(tuple(map(operator.neg, buckets)), -total))
    return increase
