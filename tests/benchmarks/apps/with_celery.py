from celery import Celery

from . import probe, workload

app = Celery(broker=probe.URL)
app.conf.update(
    task_ignore_result=True,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=128,
    task_acks_late=True,
)
tasks = workload.declare(app.task)

if __name__ == "__main__":
    for task, fields in workload.calls(tasks):
        task.delay(**fields)
