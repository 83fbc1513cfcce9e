"""Whose a module is, and second declarations that come from one file running twice."""

import inspect
import sys
from dataclasses import dataclass
from os.path import abspath
from typing import Self

from workers.core.errors import ConfigurationError

OUR_PACKAGES = ("workers", "supervisor")


@dataclass(frozen=True, eq=False)
class Origin:
    """The run of a module in which something was declared."""

    module: object = None
    spec: object = None  # each import and each reload gives the module a new one

    @classmethod
    def here(cls) -> Self:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "<module>":
                return cls(frame.f_globals.get("__name__"), frame.f_globals.get("__spec__"))
        return cls()

    def is_reload_of(self, earlier: "Origin") -> bool:
        return self.module == earlier.module and self.spec is not earlier.spec


def refuse_a_second_import() -> None:
    """Raise if a module that is being imported right now is already loaded under another name."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        name, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
        if frame.f_code.co_name != "<module>" or not file or name in ("__main__", "__mp_main__"):
            continue
        for other, module in list(sys.modules.items()):
            # Read statically, since a lazy module loads itself when asked for an attribute.
            its_file = inspect.getattr_static(module, "__file__", None)
            is_same_file = isinstance(its_file, str) and abspath(its_file) == abspath(file)
            if is_same_file and module is not sys.modules.get(str(name), module):
                raise ConfigurationError(_explain(file, other, str(name)))


def _explain(file: str, first: str, second: str) -> str:
    if first in ("__main__", "__mp_main__"):
        return (
            f"{file} runs twice, as the script and as the module {second!r}, and so declares "
            "everything twice: move the queues and handlers to a module that the script imports"
        )
    return (
        f"{file} is imported twice, as {first!r} and as {second!r}, and so declares everything "
        "twice: use one of these names everywhere"
    )
