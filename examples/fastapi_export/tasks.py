"""The queue and its task. The workers take their tracer provider from the OTEL_* variables."""

import csv
from collections.abc import Iterator
from pathlib import Path

from opentelemetry import trace
from pydantic import BaseModel

from workers import TaskQueue, current_lease

FOLDER = Path(".workqueue/exports")
PAGE = 10_000

tasks = TaskQueue("exports", concurrency=4)
tracer = trace.get_tracer(__name__)


class Export(BaseModel):
    file: str
    size: int


@tasks.task(max_attempts=3, timeout="10m", keep_result="1h")
def export_orders(rows: int) -> Export:
    lease = current_lease()
    FOLDER.mkdir(parents=True, exist_ok=True)
    # Each delivery has its own draft, so a second run can never mix its rows with the first's.
    draft = FOLDER / f"{lease.id}.{lease.delivery}.part"
    try:
        with tracer.start_as_current_span("write rows"), draft.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["order", "cents"])
            for start in range(0, rows, PAGE):
                if lease.cancelled:
                    return Export(file="", size=0)  # a cancelled run's result is dropped
                end = min(start + PAGE, rows)
                writer.writerows(_orders(start, end))
                lease.progress({"done": end, "total": rows})
        finished = draft.replace(FOLDER / f"{lease.id}.csv")
    finally:
        draft.unlink(missing_ok=True)
    return Export(file=finished.name, size=finished.stat().st_size)


def _orders(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Sample data, where an app would query its database."""
    return ((order, order * 250) for order in range(start + 1, end + 1))
