from mayu import App

from . import probe, workload

app = App(probe.URL, result_ttl=workload.RESULT_TTL if workload.KEEPS_RESULTS else None)
tasks = workload.declare(app.task)

if __name__ == "__main__":
    for task, fields in workload.calls(tasks):
        task.send(**fields)
