"""Notices an app module that cannot be imported, since another module has its name."""

import os
import sys
from pathlib import Path


def explain(module: str) -> str | None:
    """What is wrong, if importing `module` gave something other than the file of that name."""
    top, *rest = module.split(".")
    if top not in sys.modules:
        return None
    loaded = getattr(sys.modules[top], "__file__", None)
    places = [loaded] if loaded else getattr(sys.modules[top], "__path__", [])
    for folder in (os.getcwd(), *sys.path):
        stem = Path(folder, top, *rest).resolve()
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if not file.is_file():
                continue
            own = Path(folder, top)
            candidates = {each.resolve() for each in (own, own / "__init__.py", Path(f"{own}.py"))}
            if any(Path(place).resolve() in candidates for place in places):
                return None
            other = (
                "Python's own module" if top in sys.stdlib_module_names else loaded or "a module"
            )
            return (
                f"{file} cannot be imported, since {other} has the name {top!r} too: "
                f"rename yours, or move it into a package, such as myapp.{module}"
            )
    return None
