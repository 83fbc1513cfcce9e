"""How many jobs a manager has in each status, as gauges of its pending queue."""

from workers.broker.inspect.admin import Admin
from workers.jobs.store import find_stores
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, Series


def read_gauges(key: str, admin: Admin) -> Gauges:
    store = find_stores({key: admin}).get(key)
    counts = store.counts() if store else {}
    return {Series(catalogue.JOBS, key, status): count for status, count in counts.items()}
