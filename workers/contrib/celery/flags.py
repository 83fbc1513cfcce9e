"""The flags of `celery worker` that were given. Spawned processes find them in the environment."""

import os
from typing import Self

from pydantic import BaseModel

_VARIABLE = "_WORKQUEUE_CELERY"


class Flags(BaseModel, frozen=True):
    """Each but `app` has the name that Celery's `Worker` knows it by."""

    app: str | None = None
    hostname: str | None = None
    queues: list[str] | None = None
    exclude_queues: list[str] | None = None
    include: list[str] | None = None
    concurrency: int | None = None
    pool: str | None = None
    loglevel: str = "WARNING"
    logfile: str | None = None
    task_events: bool | None = None
    time_limit: float | None = None
    soft_time_limit: float | None = None
    max_tasks_per_child: int | None = None
    max_memory_per_child: int | None = None
    beat: bool = False
    autoscale: str | None = None
    statedb: str | None = None

    @classmethod
    def inherited(cls) -> Self:
        return cls.model_validate_json(os.environ.get(_VARIABLE, "{}"))

    def hand_down(self) -> None:
        os.environ[_VARIABLE] = self.model_dump_json()
