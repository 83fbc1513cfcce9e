"""The figures of a run, which a file keeps from trial to trial."""

import json
from dataclasses import asdict, dataclass, field
from operator import itemgetter
from statistics import median

EXTREMES = {"latest_ms": max, "earliest_ms": min, "script_ms": max, "excess": max}
UNITS = {
    "rate": "/s",
    "commands": "/s",
    "ms": " ms",
    "us": " µs",
    "mib": " MiB",
    "cores": " cores",
}


class NotMeasuredError(LookupError):
    """The trial behind a figure was left out, or failed."""


@dataclass
class Results:
    conditions: str = ""
    trials: dict = field(default_factory=dict)  # The figures of each round, by trial.
    failed: dict = field(default_factory=dict)  # The reason, by trial.

    @classmethod
    def load(cls, path):
        return cls(**json.loads(path.read_text("utf-8")))

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        draft.write_text(json.dumps(asdict(self), indent=1), "utf-8")
        draft.replace(path)

    def rounds(self, trial):
        return self.trials.get(trial, [])

    def samples(self, trial, figure):
        if found := self._having(trial, figure):
            return [figures[figure] for figures in found]
        raise NotMeasuredError(trial)

    def _having(self, trial, figure):
        """The rounds that gave the figure. The trial `*` stands for all."""
        return [
            figures | {"trial": name}
            for name in (self.trials if trial == "*" else [trial])
            for figures in self.rounds(name)
            if figure in figures
        ]

    def value(self, trial, figure):
        """The median of the rounds or, of a figure that is itself an extreme, their extreme."""
        return EXTREMES.get(figure, median)(self.samples(trial, figure))

    def describe(self, trial, figure):
        """The value and, after several rounds, the lowest and the highest.

        A figure `X_ms` may come with an `X_name`: the script that took that long.
        """
        samples = self.samples(trial, figure)
        text = quantity(self.value(trial, figure), figure)
        longest = max(self._having(trial, figure), key=itemgetter(figure))
        if name := longest.get(f"{figure.rpartition('_')[0]}_name"):
            text += (
                f" (`{name}.lua` in `{longest['trial']}`)" if trial == "*" else f" (`{name}.lua`)"
            )
        elif len(samples) > 1:
            text += f" ({number(min(samples))} to {number(max(samples))})"
        return text


def quantity(value, figure):
    """A value with its unit, which the last word of a figure's name gives."""
    if isinstance(value, str):
        return value
    return number(value) + UNITS.get(figure.rpartition("_")[2], "")


def number(value):
    """Three significant digits, never with an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 3):g}"
