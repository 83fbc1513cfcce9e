"""Random scenarios of producers, workers and operators, against a model of the manual.

MODEL_SEEDS=1000-9999 runs other seeds, and MODEL_WITHOUT=debounce,crash leaves features out.
"""

import os
import traceback
from time import monotonic

import pytest

from tests.model.shrinking import shrink
from tests.model.strategies import FEATURES, Strategy

_ACTIONS, _SEEDS_IN_A_TEST, _SECONDS_TO_SHRINK = 40, 10, 60


def _batches():
    first, _, last = os.environ.get("MODEL_SEEDS", "0-99").partition("-")
    seeds = range(int(first), int(last or first) + 1)
    return [seeds[at : at + _SEEDS_IN_A_TEST] for at in range(0, len(seeds), _SEEDS_IN_A_TEST)]


def _left_out():
    names = set(filter(None, os.environ.get("MODEL_WITHOUT", "").split(",")))
    assert names <= FEATURES.keys(), f"MODEL_WITHOUT takes some of {', '.join(FEATURES)}"
    return names


@pytest.mark.slow
@pytest.mark.parametrize("seeds", _batches(), ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_every_message_ends_as_the_model_says_and_no_key_is_left(play, seeds):
    for seed in seeds:
        strategy, drawn = Strategy(seed, _left_out()), []

        def draw(model, strategy=strategy, drawn=drawn):
            for _ in range(_ACTIONS):
                drawn.append(strategy.next_action(model))
                yield drawn[-1]

        if error := _error_of(play, strategy.options, draw):
            _fail(play, seed, (strategy.options, tuple(drawn)), error)


def _error_of(play, options, actions):
    try:
        play(options, actions)
    except Exception as error:
        return error
    return None


def _fail(play, seed, scenario, error):
    """With the shortest scenario that fails in the same way."""
    until = monotonic() + _SECONDS_TO_SHRINK

    def still_fails(*scenario):
        return monotonic() < until and _kind_of(_error_of(play, *scenario)) == _kind_of(error)

    options, actions = shrink(scenario, still_fails)
    error = _error_of(play, options, actions) or error
    lines = "".join(f"    {action},\n" for action in actions)
    raise AssertionError(f"seed {seed}: {error}\nplay({options}, [\n{lines}])") from error


def _kind_of(error):
    return error and [frame.lineno for frame in traceback.extract_tb(error.__traceback__)][-2:]
