"""Names all in a Celery app that would behave differently here."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from celery.app.defaults import DEFAULTS
from celery.worker.control import Panel

from workers.contrib.celery.broker import Broker
from workers.contrib.celery.flags import Flags
from workers.contrib.celery.node import Node, pool_of

_POOLS = ("prefork", "threads", "solo")
# What becomes of each setting that Celery's own consumer or pool would have read.
_NOT_READ = {
    "worker_prefetch_multiplier": "a worker claims ahead only what it would start within 40 ms",
    "worker_disable_prefetch": "a worker claims ahead only what it would start within 40 ms",
    "worker_eta_task_limit": "countdowns wait in Redis, and take no memory in a worker",
    "worker_state_db": "revoked ids are kept in Redis, and outlast a restart",
    "worker_pool_restarts": "the pool cannot be restarted by remote control",
    "worker_pool_start_method": "set WORKQUEUE_START_METHOD",
    "worker_proc_alive_timeout": "set WORKQUEUE_BOOT_TIMEOUT",
    "worker_soft_shutdown_timeout": "set WORKQUEUE_DRAIN_TIMEOUT",
    "worker_lost_wait": "a worker's death is known at once",
    "worker_cancel_long_running_tasks_on_connection_loss": "tasks go on through an outage",
    "broker_connection_retry": "workers wait for Redis for as long as it takes",
    "broker_connection_max_retries": "workers wait for Redis for as long as it takes",
}
_REPLACED_PARTS = ("worker_consumer", "worker_timer", "worker_autoscaler", "worker_agent")


class Finding(NamedTuple):
    """One that `is_wrong` would give a wrong result, so the node does not start."""

    text: str
    is_wrong: bool = False


def before_setup(app: Any, flags: Flags) -> list[Finding]:
    """What Celery's own set-up could not be trusted with."""
    return [Finding(text, is_wrong=True) for text in _refusals(app, flags)]


def after_setup(node: Node, flags: Flags) -> list[Finding]:
    """The app's modules and signals may have changed anything by now."""
    return [
        *before_setup(node.app, flags),
        *(Finding(text, is_wrong=True) for text in _refused_queues(node)),
        *map(Finding, [*_settings(node, flags), *_tasks(node)]),
    ]


def _refusals(app: Any, flags: Flags) -> Iterator[str]:
    broker, conf = Broker(app), app.conf
    if not broker.is_redis or "cluster" in broker.kind:
        yield f"the broker is {broker.kind}, and not Redis: set broker_url to a Redis server"
    elif app.connection_for_write().as_uri() != app.connection_for_read().as_uri():
        yield "broker_read_url and broker_write_url differ: use one broker_url"
    elif broker.kind != "sentinel" and len(app.connection_for_read().alt) > 1:
        yield "broker_url lists several servers: name one, or use Sentinel"
    if (pool := pool_of(app, flags)) not in _POOLS:
        yield f"the pool is {pool}: use -P threads for tasks that wait, or else prefork or solo"
    if flags.beat:
        yield "-B would not run the schedule: start `celery beat` as a process of its own"
    if flags.autoscale:
        yield "--autoscale is not supported: give a fixed -c, and scale the replicas"
    for kind in "worker", "consumer":
        for step in sorted(map(_name_of, app.steps[kind])):
            yield f"the bootstep {step} would not run: move its work to the signal worker_ready"
    for name in _REPLACED_PARTS:
        if conf[name] != DEFAULTS[name]:
            yield f"{name} would not be used, since that part of Celery is replaced: unset it"


def _refused_queues(node: Node) -> Iterator[str]:
    if not node.queues:
        yield "no queue is left to consume: check -Q and -X"
    for name, queue in node.queues.items():
        if queue.exchange and queue.exchange.type == "fanout":
            yield f"the queue {name} is a broadcast: leave it to a Celery worker, with -X"


def _settings(node: Node, flags: Flags) -> Iterator[str]:
    conf, broker = node.app.conf, node.broker
    for name, instead in _NOT_READ.items():
        if name in DEFAULTS and conf[name] != DEFAULTS[name]:
            yield f"{name} is not read: {instead}"
    if flags.statedb:
        yield f"--statedb is not read: {_NOT_READ['worker_state_db']}"
    if "visibility_timeout" in conf.broker_transport_options:
        yield (
            "visibility_timeout applies only to what a Celery worker has left unacknowledged: "
            "here a task may run or wait for any time"
        )
    uses_priorities = (
        conf.task_default_priority or "priority_steps" in conf.broker_transport_options
    )
    uses_priorities = uses_priorities or any(task.priority for task in node.app.tasks.values())
    if uses_priorities and len(node.queues) > 1 and not broker.takes_queues_in_order:
        yield "a priority counts within its own queue, and queues take turns"
    for name, command in Panel.data.items():
        if not command.__module__.startswith("celery."):
            yield f"the control command {name} runs in a process that runs no tasks"


def _tasks(node: Node) -> Iterator[str]:
    tasks = {name: task for name, task in sorted(node.app.tasks.items()) if name[:7] != "celery."}
    limited = [name for name, task in tasks.items() if task.rate_limit]
    if limited and not node.worker.disable_rate_limits:
        yield (
            f"the rate_limit of {_some(limited)} holds for all replicas together, where Celery's "
            "is for each: multiply it by their number to keep the total"
        )
    late = [name for name, task in tasks.items() if task.acks_late]
    if late:
        yield (
            f"if {_some(late)} ends its own process, it runs again, and fails with "
            "WorkerLostError the third time"
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _name_of(step: Any) -> str:
    return step if isinstance(step, str) else step.__name__
