"""Every setting, its default, and how those of one queue are worked out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict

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

from workers.core.backoff import BackoffPolicy, to_backoff
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, Rate, format_duration, to_rate, to_seconds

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
Name = Annotated[str, Field(min_length=1)]
Listener = Annotated[tuple[str, int], PlainValidator(_host_and_port)]
Lowered = BeforeValidator(_lowered)


class ConsumerOptions(TypedDict, total=False):
    """The overrides that code may set. docs/handlers.md describes each."""

    processes: int
    concurrency: int
    visibility_timeout: Duration | None
    poll_interval: Duration | None
    timeout: Duration | None
    backoff: BackoffPolicy | Duration | None
    max_attempts: int | None
    max_crashes: int
    max_running: int | None
    rate: str | None
    ordered: bool
    partition_max_running: int | None
    partition_rate: str | None


class QueueOverrides(BaseModel, frozen=True):
    """What one queue may set, in code or in its own table. None leaves it to the next source."""

    consumer_group: Name | None = None
    processes: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    visibility_timeout: Period | None = None
    renewal_period: Period | None = None
    max_lease_age: Period | None = None
    poll_interval: Period | None = None
    warn_timeout: Period | None = None
    stall_timeout: Period | None = None
    invalid_timeout: Seconds | None = None
    timeout: Period | None = None
    backoff: Annotated[BackoffPolicy, PlainValidator(to_backoff)] | None = None
    max_attempts: PositiveInt | None = None
    max_crashes: PositiveInt | None = None
    max_running: PositiveInt | None = None
    rate: Annotated[Rate, PlainValidator(to_rate)] | None = None
    ordered: bool | None = None
    partition_max_running: PositiveInt | None = None
    partition_rate: Annotated[Rate, PlainValidator(to_rate)] | None = None
    max_payload_size: Size | None = None
    recycle_after_messages: PositiveInt | None = None
    recycle_after_memory: Size | None = None


class FleetSettings(BaseModel, frozen=True, extra="forbid"):
    """The fleet-wide settings. docs/settings.md says what each one does."""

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
    queues: dict[str, QueueOverrides] = {}

    def for_queue(self, key: str, overrides: QueueOverrides | None = None) -> "QueueOptions":
        """The queue's own table beats its options in code, which beat the fleet's settings."""
        chosen = {name: value for name, value in self if name in QueueOverrides.model_fields}
        own = {
            name: value
            for layer in (overrides, self.queues.get(key))
            for name, value in layer or ()
            if value is not None
        }
        chosen |= own
        visibility = chosen["visibility_timeout"]
        chosen["renewal_period"] = chosen["renewal_period"] or visibility / 4
        chosen["max_lease_age"] = chosen["max_lease_age"] or visibility * 3
        if chosen["renewal_period"] >= visibility:
            raise ConfigurationError(
                f"{f'queue {key!r}: ' if key else ''}the renewal period "
                f"({format_duration(chosen['renewal_period'])}) must be below the visibility "
                f"timeout ({format_duration(visibility)}), or leases expire between renewals. "
                "Lower or unset WORKQUEUE_RENEWAL_PERIOD."
            )
        check_order(key, chosen.get("ordered"), chosen.get("partition_max_running"))
        group_is_chosen = "consumer_group" in own or "consumer_group" in self.model_fields_set
        return QueueOptions(group_is_chosen=group_is_chosen, **chosen)


@dataclass(frozen=True, kw_only=True)
class QueueOptions:
    """All that governs one queue. Durations are in seconds."""

    consumer_group: str
    group_is_chosen: bool
    visibility_timeout: float
    renewal_period: float
    max_lease_age: float
    poll_interval: float
    warn_timeout: float
    stall_timeout: float
    invalid_timeout: float
    max_payload_size: int
    recycle_after_messages: int | None
    recycle_after_memory: int | None
    processes: int = 1
    concurrency: int = 1
    timeout: float | None = None
    backoff: BackoffPolicy | None = None
    max_attempts: int | None = None
    max_crashes: int = 3
    max_running: int | None = None
    rate: Rate | None = None
    ordered: bool = False
    partition_max_running: int | None = None
    partition_rate: Rate | None = None
    # Only a task has these.
    keep_result: float | None = None
    retry_on: tuple[type[BaseException], ...] | None = None

    @property
    def rates(self) -> list[Rate]:
        """The limits under which a message must start at the time that Redis counted for it."""
        return [rate for rate in (self.rate, self.partition_rate) if rate]

    @property
    def partition_places(self) -> int | None:
        return 1 if self.ordered else self.partition_max_running


def check_order(key: str, ordered: bool | None, partition_max_running: int | None) -> None:
    if ordered and (partition_max_running or 1) > 1:
        raise ConfigurationError(
            f"queue {key!r}: ordered means one lease in a partition at a time, so "
            "partition_max_running cannot be above 1. Leave out one of the two."
        )


def explain(error: ValidationError, sources: Mapping[str, str]) -> str:
    """One line for each bad value. Values are left out, since one may be a password."""
    lines = []
    for problem in error.errors(include_input=False):
        name = ".".join(str(part) for part in problem["loc"])
        source = sources.get(str(problem["loc"][0]))
        where = f"{name} (from {source})" if source else name
        lines.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}")
    return "\n".join(lines)
