"""Another of our apps, whose workers keep no figures. The product has no such setting."""

from importlib import import_module

from workers.engine.execution import completer

from . import probe

assert callable(completer.tally_finished)
completer.tally_finished = lambda tally, runs: None
import_module(f"{__package__}.{probe.OPTIONS['of']}")
