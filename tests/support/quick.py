"""Draws the tests of `pytest -m quick`, so that a new file or folder joins them by itself."""

from collections import Counter

_OF_EACH_FILE = 2


def sample_of(items):
    """Each file's first tests that start no fleet, and each layer's first test that does.

    A test with parameters is drawn with the first of them.
    """
    functions, drawn = set(), Counter()
    for item in items:
        function = item.path, item.originalname
        if function in functions or any(map(item.get_closest_marker, ("alone", "slow"))):
            continue
        functions.add(function)
        has_fleet = "fleet" in item.fixturenames
        layer = item.path.parent.relative_to(item.config.rootpath).parts[:3]
        group, limit = (layer, 1) if has_fleet else (item.path, _OF_EACH_FILE)
        drawn[group] += 1
        if drawn[group] <= limit:
            yield item
