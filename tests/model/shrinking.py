"""Cuts a failing scenario down until nothing more can be left out of it."""

from dataclasses import MISSING, fields, replace

from tests.model.actions import Data


def shrink(scenario, still_fails):
    """`scenario` is the consumer's options and a tuple of actions."""
    options, actions = scenario
    before = None
    while before != (options, actions):
        before = options, actions
        for size in 8, 3, 1:
            for at in reversed(range(0, len(actions), size)):
                if still_fails(options, shorter := actions[:at] + actions[at + size :]):
                    actions = shorter
        for name in [each for each in options if each != "backoff"]:
            if still_fails(fewer := _without(options, name), actions):
                options = fewer
        for at in range(len(actions)):
            while simpler := next(
                (each for each in _with_simpler(actions, at) if still_fails(options, each)), None
            ):
                actions = simpler
    return options, actions


def _simpler(value):
    """Each value that has one part less."""
    if isinstance(value, dict):
        yield from (_without(value, name) for name in value)
    elif type(value) is tuple:
        for at in range(len(value)):
            yield value[:at] + value[at + 1 :]
            yield from _with_simpler(value, at)
    elif isinstance(value, Data):
        for field in fields(value):
            part = getattr(value, field.name)
            default = [field.default] if field.default not in (MISSING, part) else []
            for each in (*default, *_simpler(part)):
                yield replace(value, **{field.name: each})


def _with_simpler(values, at):
    return ((*values[:at], each, *values[at + 1 :]) for each in _simpler(values[at]))


def _without(mapping, unwanted):
    return {name: value for name, value in mapping.items() if name != unwanted}
