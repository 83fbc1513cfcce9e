"""A backend that does what the test says, and remembers its calls."""

from workers.jobs import Report

PENDING, PROCESSING = "{builds}:pending", "{builds}:processing"


class Scripted:
    """Each keyword gives a method's answers in turn, the last for ever.

    An exception is raised, and a function is called with the job. Jobs in `done` succeed.
    """

    def __init__(self, **scripts):
        self.scripts = {name: list(answers) for name, answers in scripts.items()}
        self.calls = []
        self.done = set()

    def launch(self, job):
        return self._answer("launch", job, Report.processing())

    def check(self, job):
        usual = Report.succeeded(job.id) if job.id in self.done else Report.processing()
        return self._answer("check", job, usual)

    def cancel(self, job):
        self._answer("cancel", job)

    def on_complete(self, job):
        self._answer("on_complete", job)

    def cleanup(self, job):
        self._answer("cleanup", job)

    def ids(self, method):
        return [job.id for name, job in self.calls if name == method]

    def steps(self):
        return [name for name, _ in self.calls if name != "check"]

    def _answer(self, name, job, usual=None):
        self.calls.append((name, job))
        script = self.scripts.get(name, [usual])
        answer = script.pop(0) if len(script) > 1 else script[0]
        if isinstance(answer, Exception):
            raise answer
        return answer(job) if callable(answer) else answer


def is_drained(client, keys=(PENDING, PROCESSING)):
    return not any(client.xlen(key) for key in keys)
