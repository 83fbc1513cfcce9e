"""A queue of as many tasks as the trial names, each with a model and rules of its own."""

import time

from pydantic import create_model

from workers import TaskQueue

from . import probe
from .model import Message

queue = TaskQueue(probe.KEY, keep_result="1m")


def declare(number):
    model = create_model(f"Message{number}", __base__=Message, own=(int, number))

    @queue.task(name=f"task_{number}", max_attempts=number + 1, timeout=60 + number)
    def tell_time(message: model) -> float:
        return time.monotonic()

    return tell_time


tasks = [declare(number) for number in range(probe.OPTIONS["kinds"])]

if __name__ == "__main__":
    for fields in probe.messages():
        time.sleep(0.005)
        probe.stamp(tasks[fields["number"] % len(tasks)].enqueue(fields).result(30))
