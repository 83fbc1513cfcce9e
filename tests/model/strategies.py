"""Draws scenarios from a seed.

Each scenario uses a random few of the features, and uses those often. Faults lie where two
features meet, and with all of them at once any two would seldom meet in one message.
"""

import math
import random
from itertools import count

from tests.model import actions as act
from tests.model.actions import HOUR, TASKS, In
from tests.model.app import ENDINGS
from tests.model.driver import WORKERS
from tests.model.model import LIVE

# A datetime lies half a second off, so that it never ties with a duration.
_PAST, _SOON, _LATER = In(-HOUR + 0.5), In(HOUR + 0.5), In(3 * HOUR + 0.5)

# Each option, and the values that are drawn for it.
ENQUEUE_OPTIONS = {
    "id": ["i", "i", "j"],
    "delay": [HOUR, HOUR, 2 * HOUR],
    "at": [_PAST, _SOON, _LATER],
    "headers": [{"tenant": "7"}],
    "partition": ["a", "a", "b"],
    "priority": [1, 1, -1],
    "expires": [HOUR, HOUR, 3 * HOUR, _PAST, _PAST, _SOON],
    "dedup": ["x", "x", "y"],
    "dedup_for": [2 * HOUR],
    "debounce": ["x", "x", "x", "y"],
    "debounce_max": [2 * HOUR],
}
_NEEDS = {"dedup_for": "dedup", "debounce_max": "debounce"}
_CONFLICTS = [("delay", "at"), ("dedup", "debounce"), ("at", "debounce")]

# `App` says what the values of the last eight stand for.
CONSUMER_OPTIONS = {
    "ordered": [True],
    "partition_max_running": [1, 2],
    "max_running": [1, 2, 3],
    "max_attempts": [1, 2, 3],
    "max_crashes": [1, 2],
    "timeout": [HOUR * 3 // 2],
    "backoff": [HOUR, None],
    "rate": [2, 4],
    "partition_rate": [1, 2],
    "retries_only_some": [True],
    "on_end": [True],
    "task_max_running": [1, 2],
    "task_rate": [1, 3],
    "shared_max_running": [1, 2, 3],
}

# The chance that a scenario has each feature. An action's is the name of a method of `Strategy`.
_OPTIONAL_ACTIONS = "cancel step deploy crash hang sweep pause messages dead cancel_join vanish"
FEATURES = {
    **dict.fromkeys(ENQUEUE_OPTIONS, 0.35),
    **dict.fromkeys(["partition", "expires", "debounce", "dedup_for", "debounce_max"], 0.65),
    **dict.fromkeys(["delay", "at"], 0.25),
    **dict.fromkeys(CONSUMER_OPTIONS, 0.3),
    **dict.fromkeys(["max_running", "rate", "task_rate", "shared_max_running"], 0.15),
    **dict.fromkeys(_OPTIONAL_ACTIONS.split(), 0.4),
    **dict.fromkeys(["pause", "vanish"], 0.15),
    **dict.fromkeys(["dead", "hang", "cancel_join"], 0.7),
    "join": 0.5,
    **dict.fromkeys(["follow_ups", "prefetch", "reads", "invalid"], 0.4),
}


class Strategy:
    """`options` are the consumer's. `next_action` looks at the model, to draw one that matters."""

    def __init__(self, seed, without=()):
        self._random = draw = random.Random(seed)
        self._features = {name for name, share in FEATURES.items() if self._chance(share)}
        self._features -= set(without)
        self.options = {"backoff": 0} | self._options(CONSUMER_OPTIONS, 1)
        if self.options.get("ordered"):
            self.options.pop("partition_max_running", None)
        self._tasks = draw.choice([TASKS, TASKS[:1], TASKS[:1], TASKS[1:]])
        self._endings = ["ack", "ack", *draw.sample([*ENDINGS], 3)]
        self._endings += ["reject"] * ("dead" in self._features)
        self._names = (f"m{number:02}" for number in count())

    def next_action(self, model):
        self._model = model
        live, leased = model.in_state(*LIVE), model.in_state("leased")
        self._running = [each.name for each in leased if each.has_started]
        running = bool(self._running)
        is_any_due = any(each.state != "leased" and each.due < model.now for each in live)
        times = [time for each in live for time in (each.due, each.expires)]
        always = {
            "enqueue": 8 if len(live) < 2 else 3 if len(live) < 6 else 0.3,
            "claim": 5 if is_any_due else 0.3,
            "start": 3 * (len(leased) > len(self._running)),
            "check_in": any(each.is_cancelled for each in leased),
            "finish": 4 * running,
            "wait": 3 if any(model.now < time < math.inf for time in times) else 0.7,
        }
        optional = {
            "cancel": 1.5 * bool(live),
            "step": 2 * running,
            "deploy": 2 * bool(leased),
            "crash": 2.5 * bool(leased),
            "hang": 1.5 * (running and "timeout" in self.options),
            "sweep": 0.4,
            "pause": 3 if model.is_paused else 0.7,
            "messages": 2 * bool(live),
            "dead": min(len(model.in_state("dead")) ** 2, 6) / 2,
            "cancel_join": 0.7 * bool(model.joins),
            "vanish": bool(leased),
        }
        weights = always | {name: each for name, each in optional.items() if name in self._features}
        (name,) = self._random.choices([*weights], [*weights.values()])
        return getattr(self, name)()

    def enqueue(self):
        return act.Enqueue(self._batch())

    def cancel(self):
        return act.Cancel(*self._some(LIVE, 1), running=self._chance(0.7))

    def claim(self):
        return act.Claim(
            self._worker(),
            self._random.choice([1, 1, 2, 3, 5, 10]),
            starts=not self._uses("prefetch", 0.25),
            reads=self._uses("reads", 0.25),
            is_outdated=self._uses("invalid", 0.2),
        )

    def start(self):
        return self._random.choice([act.Start, act.Start, act.GiveBack])(self._busy_worker())

    def check_in(self):
        return act.CheckIn(self._busy_worker())

    def step(self):
        return act.Step(self._random.choice(self._running))

    def finish(self):
        name, ending = self._random.choice(self._running), self._random.choice(self._endings)
        barred = self._model.messages[name].options.keys() & {"id"}  # its own would be refused
        follow_ups = self._batch(barred) if self._uses("follow_ups", 0.4) else ()
        return act.Finish(name, ending, follow_ups)

    def deploy(self):
        endings = [None, None, "step", "step", "raise", *self._endings]
        return act.Deploy(self._busy_worker(), self._random.choice(endings))

    def crash(self):
        return act.Crash(self._busy_worker())

    def hang(self):
        return act.Hang(self._random.choice(self._running), holds_gil=self._chance(0.5))

    def sweep(self):
        return act.Sweep()

    def pause(self):
        return act.Pause(not self._model.is_paused)

    def messages(self):
        verb = self._random.choice(["run", "park", "park", "delete"])
        states = ["ready", "running", "delayed", "failing"]
        return self._order(f"messages {verb}", LIVE, partition=["a", "b"], state=states)

    def dead(self):
        return self._order("dead purge" if self._chance(0.2) else "dead retry", ["dead"])

    def cancel_join(self):
        return act.CancelJoin(self._random.choice([*self._model.joins]))

    def wait(self):
        return act.Wait(self._random.choice([1, 1, 2, 4]))

    def vanish(self):
        return act.Vanish(*self._some(["leased", "again"], 1))

    def _order(self, command, states, **more_filters):
        if self._chance(0.4):
            return act.Order(command, self._some(states, self._random.randint(1, 3)))
        filters = {"match": ["m0", "m1"], "task": self._tasks, **more_filters}
        chosen = self._random.sample([*filters], self._random.randint(0, 1))
        return act.Order(command, (), {name: self._random.choice(filters[name]) for name in chosen})

    def _batch(self, barred=()):
        """With one join at most, since joins of one instant are listed in any order."""
        batch = [self._call(barred) for _ in range(self._random.choice([1, 1, 2, 3]))]
        if self._uses("join", 0.7):
            batch.insert(self._random.choice([0, 0, len(batch)]), self._fan(barred))
        return tuple(batch)

    def _fan(self, barred):
        size = self._random.choice([0, *[1] * 6, 2, 2, 3])
        members = tuple(self._call(barred=("id", "dedup", "debounce")) for _ in range(size))
        barred = ENQUEUE_OPTIONS if self._chance(0.6) else barred  # most apps' callbacks have none
        then, otherwise = self._call(barred), self._call(barred)
        return act.Fan(members, then, otherwise if self._chance(0.75) else None)

    def _call(self, barred=()):
        options = self._options(ENQUEUE_OPTIONS, self._random.choice([0.2, 0.6, 0.9]))
        unwanted = [*barred]
        unwanted += [self._random.choice(two) for two in _CONFLICTS if options.keys() >= set(two)]
        options = {name: value for name, value in options.items() if name not in unwanted}
        options = {
            name: each for name, each in options.items() if _NEEDS.get(name, name) in options
        }
        task = self._random.choice(self._tasks)
        if "id" in options:  # or it would be refused as another task's
            options["id"] += task
        return act.Call(next(self._names), options, task)

    def _options(self, table, share):
        return {
            name: self._random.choice(values)
            for name, values in table.items()
            if self._uses(name, share)
        }

    def _some(self, states, most):
        """Now and then from among all messages, to see that the others are left alone."""
        model = self._model
        found = [*model.messages.values()] if self._chance(0.1) else model.in_state(*states)
        return tuple(each.name for each in self._random.sample(found, min(most, len(found))))

    def _worker(self):
        return self._random.randrange(WORKERS)

    def _busy_worker(self):
        return self._random.choice(self._model.in_state("leased")).worker

    def _uses(self, feature, share):
        return feature in self._features and self._chance(share)

    def _chance(self, share):
        return self._random.random() < share
