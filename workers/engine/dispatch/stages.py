"""How far a worker's queues have come in stopping."""

import threading


class Stage(threading.Event):
    """It is set once all the queues have reached it."""

    def __init__(self, queues: int) -> None:
        super().__init__()
        self._queues = queues
        self._reached: set[object] = set()

    def reach(self, queue: object) -> None:
        self._reached.add(queue)
        if len(self._reached) == self._queues:
            self.set()


class Stages:
    def __init__(self, queues: int) -> None:
        self.withdrawn = Stage(queues)  # nothing unstarted is left
        self.idle = Stage(queues)  # no work is left
        self.flushed = Stage(queues)  # all is settled
