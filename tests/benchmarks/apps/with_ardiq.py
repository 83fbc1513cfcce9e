import asyncio
import os

from ardiq import Ardiq

from . import probe, workload

result_ttl_ms = workload.RESULT_TTL * 1000 if workload.KEEPS_RESULTS else 0
app = Ardiq(probe.URL, concurrency=500, prefetch=1000, result_ttl_ms=result_ttl_ms)
tasks = workload.declare(app.task)

if __name__ == "__main__":
    asyncio.run(workload.produce([task.enqueue for task in tasks]))
    os._exit(0)  # Its Rust threads sometimes crash the interpreter's shutdown.
