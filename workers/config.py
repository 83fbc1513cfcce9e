"""Reads the settings from flags, the environment and files, and remembers each one's source."""

import difflib
import logging
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from workers.core.errors import ConfigurationError
from workers.core.settings import ENV_PREFIX, explain
from workers.core.text import open_text
from workers.declarations.options import FleetSettings, PoolOverrides, QueueOverrides

log = logging.getLogger(__name__)

CONFIG_VARIABLE = "WORKQUEUE_CONFIG"
_URL_VARIABLES = ("REDIS_URL", ENV_PREFIX + "REDIS_URL")
# To fall back on the default of one of these would change where work goes, or how safely.
_NEVER_EMPTY = (
    CONFIG_VARIABLE,
    *(ENV_PREFIX + name for name in ("CONSUMER_GROUP", "REDIS_CREDENTIALS", "REDIS_MIN_REPLICAS")),
)
_LARGEST_FILE = 1024 * 1024
_TABLES: dict[str, tuple[str, type[BaseModel]]] = {
    "queues": ("queue", QueueOverrides),
    "pools": ("pool", PoolOverrides),
}


@dataclass(frozen=True)
class LoadedSettings:
    settings: FleetSettings
    sources: Mapping[str, str]
    warnings: tuple[str, ...]

    def but(self, **values: object) -> Self:
        return replace(self, settings=self.settings.model_copy(update=values))


class Loader:
    """Reads the settings, again and again if need be, as the app's import may add variables.

    A flag beats the environment as it was at first, which beats what has been put there since,
    which beats the given file, which beats pyproject.toml.
    """

    def __init__(self, flags: Mapping[str, object] | None = None, file: str | None = None) -> None:
        self._flags = flags or {}
        self._environment = dict(os.environ)
        self._file = file or os.environ.get(CONFIG_VARIABLE)
        self.initial = self._merge({})

    def load(self) -> LoadedSettings:
        added = {
            variable: value
            for variable, value in os.environ.items() - self._environment.items()
            if variable == "REDIS_URL" or variable.upper().startswith(ENV_PREFIX)
        }
        if not added:
            return self.initial
        # It is too late to choose another app.
        return self._merge(added).but(app=self.initial.settings.app)

    def _merge(self, added: Mapping[str, str]) -> LoadedSettings:
        merged = _Merger()
        if (project := Path("pyproject.toml")).is_file():
            merged.add_file(project, _own_table(_read_toml(project)) or {})
        if (file := self._file or added.get(CONFIG_VARIABLE)) and file.strip():
            document = _read_toml(Path(file))
            merged.add_file(Path(file), _own_table(document) or document)
        merged.add_empty({**self._environment, **added}, has_file=bool(file and file.strip()))
        merged.add_environment(added, ", set by the app")
        merged.add_environment(self._environment)
        for name, value in self._flags.items():
            if value is not None:
                merged.put(name, value, "--" + name.replace("_", "-"))
        return merged.finish()


_current: LoadedSettings | Loader | None = None
_warned: set[str] = set()


def current() -> FleetSettings:
    """The settings that the command installed, or else those in force at this moment."""
    if _current:
        return (_current.load() if isinstance(_current, Loader) else _current).settings
    config = load()
    for warning in config.warnings:
        if warning not in _warned:
            _warned.add(warning)
            log.warning(warning)
    return config.settings


def install(config: LoadedSettings | Loader) -> None:
    """Make these the settings of every queue in this process."""
    global _current
    _current = config


def is_installed(config: LoadedSettings) -> bool:
    return _current is config


def load(flags: Mapping[str, object] | None = None, file: str | None = None) -> LoadedSettings:
    return Loader(flags, file).initial


def _own_table(document: dict[str, Any]) -> dict[str, Any] | None:
    tools = document.get("tool")
    table = tools.get("workqueue") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with open_text(path.open("rb")) as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise ConfigurationError(f"{path} is over 1 MiB: is it the right settings file?")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigurationError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigurationError(f"{path} is not Unicode text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}") from None


class _Merger:
    """Collects sources from the weakest to the strongest."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._sources: dict[str, str] = {}
        self._warnings: list[str] = []
        self._empty: dict[str, str] = {}

    def put(self, name: str, value: object, source: str) -> None:
        self._values[name] = value.strip() if isinstance(value, str) else value
        self._sources[name] = source
        self._empty.pop(name, None)

    def add_file(self, path: Path, table: dict[str, Any]) -> None:
        values = self._known(table, FleetSettings.model_fields, f"in {path}")
        for name, (kind, model) in _TABLES.items():
            if isinstance(tables := values.get(name), dict):
                values[name] = {
                    key: self._known(own, model.model_fields, f"of {kind} {key!r} in {path}")
                    if isinstance(own, dict)
                    else own
                    for key, own in tables.items()
                }
        for name, value in values.items():
            self.put(name, value, str(path))

    def add_empty(self, variables: Mapping[str, str], *, has_file: bool) -> None:
        """An empty variable is mostly one that a template failed to fill in.

        It gives way to any variable or flag that has a value. An empty URL is kept, and is refused
        only when a queue needs it.
        """
        for variable in sorted(name for name, value in variables.items() if not value.strip()):
            name = variable.upper().removeprefix(ENV_PREFIX).lower()
            if variable in _URL_VARIABLES:
                self.put(name, "", variable)
            elif variable.upper() in _NEVER_EMPTY and not (name == "config" and has_file):
                self._empty[name] = variable
            elif variable.upper().startswith(ENV_PREFIX) and name in FleetSettings.model_fields:
                self._warnings.append(f"{variable} is empty, and is ignored")

    def add_environment(self, variables: Mapping[str, str], remark: str = "") -> None:
        if url := variables.get("REDIS_URL", "").strip():
            self.put("redis_url", url, "REDIS_URL" + remark)
        names = (name for name in FleetSettings.model_fields if name not in _TABLES)
        known = {ENV_PREFIX + name.upper(): name for name in names}
        given = {variable.upper(): value for variable, value in variables.items() if value.strip()}
        for variable, value in given.items():
            if variable in known:
                self.put(known[variable], value, variable + remark)
            elif variable.startswith(ENV_PREFIX) and variable != CONFIG_VARIABLE:
                self._warn_of_unknown(variable, known, "in the environment")

    def finish(self) -> LoadedSettings:
        if empty := next(iter(self._empty.values()), None):
            raise ConfigurationError(f"{empty} is set but empty: give it a value, or unset it")
        try:
            settings = FleetSettings(**self._values)
        except ValidationError as error:
            raise ConfigurationError(explain(error, self._sources)) from None
        return LoadedSettings(settings, self._sources, tuple(self._warnings))

    def _known(self, table: dict[str, Any], names: Collection[str], where: str) -> dict[str, Any]:
        values = {key.lower().replace("-", "_"): value for key, value in table.items()}
        for name in sorted(values.keys() - set(names)):
            self._warn_of_unknown(name, names, where)
            del values[name]
        return values

    def _warn_of_unknown(self, name: str, names: Collection[str], where: str) -> None:
        # Not fatal: a release that is rolled back must boot on the newer release's settings.
        (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
        self._warnings.append(f"unknown setting {name} {where} is ignored: did you mean {nearest}?")
