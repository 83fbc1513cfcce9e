"""Counts the runs whose worker was killed for their timeout, and so could not count them."""

from collections import defaultdict
from collections.abc import Sequence

from workers.broker.scripts import Script
from workers.broker.settle.requests import SettleRequest
from workers.broker.settle.settling import Result
from workers.broker.worker_store import WorkerStore
from workers.features.figures.figures import HANDLER, Figures, pack


class Add(Script[None], file="add.lua"):
    """Add a `tally` that no worker has stored."""

    tally: bytes


def count_timeouts(
    store: WorkerStore, requests: Sequence[SettleRequest], results: Sequence[Result]
) -> None:
    """For whoever has settled them on its behalf. Each counts with the time that it `ran_for`."""
    by_task = defaultdict[str, Figures](Figures)
    for request, result in zip(requests, results, strict=True):
        if request.settlement.error and result in (b"done", b"parked"):
            figures = by_task[request.task or HANDLER]
            ran_for = (request.facts or {}).get("ran_for")
            figures.count("timed_out")
            figures.observe([ran_for] if isinstance(ran_for, int | float) else [])
    if by_task:
        store.connection.attempt([Add(tally=pack(by_task)).on(store.keys)])
