"""The fleet-wide settings, and their defaults."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    SecretStr,
    ValidationError,
)

from workers.core.units import to_seconds

ENV_PREFIX = "WORKQUEUE_"
DEFAULT_GROUP = "workqueue"


def _names(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _host_and_port(value: object) -> tuple[str, int]:
    host, _, port = str(value).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError("write host:port, such as 0.0.0.0:9090")
    return host.strip("[]") or "0.0.0.0", int(port)


def _off(value: object) -> object:
    return None if _lowered(value) in ("off", "false", False) else value


def _existing(verify: bool | Path) -> bool | Path:
    if isinstance(verify, Path) and not verify.is_file():
        raise ValueError("write true, false, or the path of a file of trusted certificates")
    return verify


def _importable(name: str) -> str:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise ValueError("write module:name, such as myapp.auth:redis_credentials")
    return name


Seconds = Annotated[float, BeforeValidator(to_seconds)]
Period = Annotated[Seconds, Field(gt=0)]
Size = Annotated[ByteSize, Field(gt=0)]
# Lua holds no larger whole number exactly, and no count could ever reach it.
LARGEST_COUNT = 2**53
Count = Annotated[PositiveInt, AfterValidator(lambda count: min(count, LARGEST_COUNT))]
Name = Annotated[str, Field(min_length=1)]
Listener = Annotated[tuple[str, int], PlainValidator(_host_and_port)]
Lowered = BeforeValidator(_lowered)


class Settings(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """docs/reference/settings.md says what each one does. Only `FleetSettings` validates them."""

    app: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    redis_url: SecretStr | None = None
    redis_tls_verify: Annotated[
        bool | Path, Field(union_mode="left_to_right"), AfterValidator(_existing)
    ] = True
    redis_credentials: Annotated[str, AfterValidator(_importable)] | None = None
    redis_min_replicas: NonNegativeInt = 0
    redis_replication_timeout: Period = 2
    redis_allow_eviction: bool = False
    consumer_group: Name = DEFAULT_GROUP
    visibility_timeout: Period = 20
    renewal_period: Period | None = None
    max_lease_age: Period | None = None
    poll_interval: Period = 1
    warn_timeout: Period = 15
    stall_timeout: Period = 300
    invalid_timeout: Seconds = 900
    drain_timeout: Seconds = 25
    boot_timeout: Period = 60
    max_payload_size: Size = ByteSize(8 * 1024 * 1024)
    recycle_after_messages: PositiveInt | None = None
    recycle_after_memory: Size | None = None
    start_method: Annotated[Literal["auto", "fork", "spawn"], Lowered] = "auto"
    http: Annotated[Listener | None, BeforeValidator(_off)] = None
    web_password: SecretStr | None = None
    log_format: Annotated[Literal["text", "json"], Lowered] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowered] = "info"


def explain(error: ValidationError, sources: Mapping[str, str]) -> str:
    """One line for each bad value. Values are left out, since one may be a password."""
    lines = []
    for problem in error.errors(include_input=False):
        name = ".".join(str(part) for part in problem["loc"])
        source = sources.get(str(problem["loc"][0]))
        where = f"{name} (from {source})" if source else name
        lines.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}")
    return "\n".join(lines)
