"""`requests`, which the OTLP exporters use, without its detection of character sets.

That part is optional, takes 2.5 MiB, and is of no use for a collector's replies. But a handler may
need it, so only the sidecar is given this smaller copy.
"""

import sys
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def load() -> dict[str, ModuleType]:
    """Import it, and keep it from other importers. An import after a fork copies shared pages."""
    before = set(sys.modules)
    hidden = {"chardet", "charset_normalizer"} - before
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    with suppress(ImportError), warnings.catch_warnings(action="ignore"):  # that it is missing
        import_module("requests")
    for name in hidden:
        del sys.modules[name]
    own = [name for name in sys.modules.keys() - before if name.partition(".")[0] == "requests"]
    return {name: sys.modules.pop(name) for name in own}


def install() -> None:
    if "requests" not in sys.modules:
        sys.modules.update(load())
