"""Notices an app module that cannot be imported, since another module has its name.

It runs before all else, so it imports only what `python -m` has loaded already.
"""

import os
import sys
from importlib.machinery import PathFinder
from os.path import dirname, isfile, join, realpath

# The app's modules that are named like Python's own, while the latter come first.
_set_aside: list[str] = []


def explain_a_hidden_library() -> str | None:
    """For before any import of `workers`, which would execute the app's module of that name."""
    ours = join(dirname(dirname(__file__)), "workers", "__init__.py")
    found = PathFinder.find_spec("workers", [os.getcwd(), *sys.path])
    if found and found.origin and realpath(found.origin) != realpath(ours):
        return (
            f"{found.origin} hides the `workers` package of workqueue-supervisor: "
            "rename yours, or move it into a package of your own, such as myapp.workers"
        )
    return None


def put_python_first() -> None:
    """Have our own imports get Python's modules, until `put_the_app_first`."""
    here = realpath(os.getcwd())
    others = [folder for folder in sys.path if realpath(folder) != here]
    if others == sys.path:
        return
    for name in sorted(sys.stdlib_module_names - {*sys.modules, *sys.builtin_module_names}):
        if (found := PathFinder.find_spec(name, [here])) and found.origin:
            _set_aside.append(name)
    if _set_aside:
        sys.path[:] = [*others, here]


def put_the_app_first() -> str | None:
    """What is wrong, if we have meanwhile imported a module that the app has a namesake of."""
    if _set_aside or os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    causes = [explain(name) for name in _set_aside]
    _set_aside.clear()
    return next(filter(None, causes), None)


def explain(module: str) -> str | None:
    """What is wrong, if importing `module` gave something other than the file of that name."""
    top, *rest = module.split(".")
    if top not in sys.modules:
        return None
    loaded = getattr(sys.modules[top], "__file__", None)
    places = [loaded] if loaded else getattr(sys.modules[top], "__path__", [])
    for folder in (os.getcwd(), *sys.path):
        stem = realpath(join(folder, top, *rest))
        for file in filter(isfile, (join(stem, "__init__.py"), f"{stem}.py")):
            own = join(folder, top)
            candidates = {realpath(each) for each in (own, join(own, "__init__.py"), f"{own}.py")}
            if any(realpath(place) in candidates for place in places):
                return None
            other = (
                "Python's own module" if top in sys.stdlib_module_names else loaded or "a module"
            )
            return (
                f"{file} cannot be imported, since {other} has the name {top!r} too: "
                f"rename yours, or move it into a package, such as myapp.{module}"
            )
    return None
