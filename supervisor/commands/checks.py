"""The judgements of `doctor`, apart from the questions that it asks Redis."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from supervisor.reports.outboxes import Reading, trouble_with
from workers.broker.server import budget
from workers.broker.server.acl import Lacking
from workers.broker.server.facts import Facts, eviction_risk, version_fault
from workers.broker.server.hosts import Host
from workers.core.text import counted
from workers.core.units import format_duration
from workers.declarations.options import FleetSettings, QueueOptions
from workers.engine.source.batching import MOST_PENDING
from workers.redis.replication import SETTING as MIN_REPLICAS

# A platform's grace period is 30 s unless raised, and the supervisor may need 3 s past the drain.
_LONGEST_SAFE_DRAIN = 27
_SHARE_THAT_WORRIES = 0.9
_TRIPS_PER_RENEWAL_PERIOD = 10


class Finding(NamedTuple):
    level: Literal["ok", "unknown", "warning", "error"]
    check: str
    found: str
    mend: str = ""


def version(facts: Facts) -> Finding:
    if facts.version is None:
        return _untold("version", "it is Redis 6.2 or later, or Valkey")
    if fault := version_fault(facts):
        return Finding("error", "version", *fault.split(": ", 1))
    return Finding("ok", "version", f"{facts.product} {facts.version}")


def eviction(facts: Facts, *, is_allowed: bool = False) -> Finding:
    if facts.eviction_policy is None:
        return _untold("eviction", "maxmemory-policy is noeviction")
    if risk := eviction_risk(facts, is_allowed=is_allowed):
        return Finding("error" if risk.is_fatal else "warning", "eviction", risk.found, risk.fix)
    return Finding("ok", "eviction", f"{facts.eviction_policy}, which drops no work")


def memory(facts: Facts) -> Finding:
    if facts.used_memory is None or facts.max_memory is None:
        return _untold("memory", "it has room for the longest backlog")
    limit = f"of {facts.max_memory / 2**20:,.1f} MiB" if facts.max_memory else "and no limit set"
    found = f"{facts.used_memory / 2**20:,.1f} MiB used {limit}"
    if facts.max_memory and facts.used_memory > facts.max_memory * _SHARE_THAT_WORRIES:
        mend = "enqueue fails at the limit: drain, purge dead letters, or raise maxmemory"
        return Finding("warning", "memory", found, mend)
    return Finding("ok", "memory", found)


def persistence(facts: Facts) -> Finding:
    if facts.host in (Host.MEMORYDB, Host.UPSTASH):
        return Finding("ok", "persistence", f"{facts.host.value} stores every write durably")
    if facts.host is Host.ELASTICACHE:
        found = "ElastiCache has no append-only file, so a lone node that fails loses all"
        mend = "see that the cluster has Multi-AZ with a replica, or durability"
        return Finding("unknown", "persistence", found, mend)
    if facts.append_only is None:
        return _untold("persistence", "the append-only file is on")
    if facts.append_only:
        return Finding("ok", "persistence", "the append-only file is on")
    found = "the append-only file is off, so a crash loses all since the last snapshot"
    mend = "set appendonly to yes or, on a hosted service, choose a plan with persistence"
    return Finding("warning", "persistence", found, mend)


def regions() -> Finding:
    found = "this is an Active-Active database, whose regions do not share who holds a message"
    mend = "have all workers and producers use one region, or each region runs every message"
    return Finding("warning", "regions", found, mend)


def pending_limit(facts: Facts, key: str, options: QueueOptions) -> Iterator[Finding]:
    if facts.host is Host.UPSTASH and options.concurrency > MOST_PENDING:
        found = f"{key}: Upstash refuses to give one worker over 1,000 messages at once"
        mend = f"lower concurrency to {MOST_PENDING}, and raise processes"
        yield Finding("error", "settings", found, mend)


def replication(confirming: int, wanted: int) -> Finding:
    found = f"each enqueue waits for {wanted} of Redis's replicas"
    if confirming >= wanted:
        return Finding("ok", "replication", found)
    mend = f"check the replicas, or lower {MIN_REPLICAS}"
    return Finding("error", "replication", f"{found}, and {confirming} would confirm it", mend)


def connections(facts: Facts, per_replica: int, replicas: int) -> Finding:
    """In a rolling deploy the old replicas and the new are connected at once."""
    in_a_deploy = 2 * per_replica * max(replicas, 1)
    if facts.max_clients is None or facts.clients is None:
        return _untold("connections", f"it allows {in_a_deploy} connections, beside the producers'")
    found = f"{facts.clients:,} of {facts.max_clients:,} in use"
    if per_replica:
        found += f"; a replica needs {per_replica}, and the fleet {in_a_deploy} during a deploy"
    if per_replica > facts.max_clients:
        return Finding("error", "connections", found, budget.FIX)
    added = in_a_deploy - per_replica * replicas
    if budget.is_tight(facts.clients + added, facts.max_clients):
        return Finding("warning", "connections", found, budget.FIX)
    return Finding("ok", "connections", found)


def permissions(lacking: Lacking | None, *, has_own_user: bool) -> Finding:
    if lacking is None and has_own_user:
        return _untold("permissions", "the user has the ACL in docs/reference/servers.md")
    if lacking is None or not any(lacking):
        return Finding("ok", "permissions", "no command or key was found to be denied")
    rules = " ".join(rule for group in lacking for rule in group)
    level: Literal["error", "warning"] = "error" if lacking.essential else "warning"
    return Finding(level, "permissions", "the user is denied commands", f"add {rules} to its ACL")


def round_trip(seconds: float, renewal_period: float) -> Finding:
    found = f"{format_duration(seconds)}, with a renewal every {format_duration(renewal_period)}"
    if seconds * _TRIPS_PER_RENEWAL_PERIOD <= renewal_period:
        return Finding("ok", "round trip", found)
    mend = "raise the visibility timeout and the renewal period, or run nearer to Redis"
    return Finding("error" if seconds >= renewal_period else "warning", "round trip", found, mend)


def groups(key: str, options: QueueOptions, present: Sequence[str]) -> Finding:
    ours = options.consumer_group
    foreign = ", ".join(repr(name) for name in present if name != ours)
    if not foreign:
        return Finding("ok", "groups", f"{key} has no group but {ours!r}")
    if ours not in present and not options.group_is_chosen:
        found = f"{key} has only {foreign}, so a fleet in {ours!r} refuses to start"
        return Finding("error", "groups", found, "set WORKQUEUE_CONSUMER_GROUP to the one to join")
    found = f"{key} is also read by {foreign}: messages run twice, or are deleted unread"
    mend = "use one group for all consumers, and remove the others with XGROUP DESTROY"
    return Finding("warning", "groups", found, mend)


def outbox(name: str, reading: Reading) -> Iterator[Finding]:
    troubles = [(each.queue, trouble_with(each)) for each in reading.backlogs]
    faults = [Finding("warning", "outbox", f"{key} {text}") for key, text in troubles if text]
    if reading.error:
        faults.append(Finding("error", "outbox", f"{name}: {reading.error}"))
    rows = sum(each.rows for each in reading.backlogs)
    yield from faults or [Finding("ok", "outbox", f"{counted(rows, 'row')} in {name}")]


def fleet_settings(settings: FleetSettings) -> Iterator[Finding]:
    if settings.drain_timeout > _LONGEST_SAFE_DRAIN:
        yield Finding(
            "warning",
            "settings",
            f"drain_timeout ({format_duration(settings.drain_timeout)}) does not fit the usual "
            "grace period of 30s",
            f"lower it to {_LONGEST_SAFE_DRAIN}s, or make the grace period 3s longer than it",
        )


def queue_settings(options: QueueOptions) -> Iterator[tuple[str, str]]:
    """What the settings of a queue get wrong between them, each with its mend."""

    def named(name: str) -> str:
        return f"{name} ({format_duration(getattr(options, name))})"

    if options.renewal_period > options.visibility_timeout / 2:
        yield (
            f"{named('renewal_period')} is over half of {named('visibility_timeout')}, "
            "so one missed renewal loses every lease",
            "unset renewal_period, which makes it a quarter",
        )
    if options.poll_interval > options.visibility_timeout:
        yield (
            f"{named('poll_interval')} is above {named('visibility_timeout')}, "
            "so a dead host's work waits longer than that",
            "lower poll_interval",
        )
    if options.stall_timeout <= options.renewal_period:
        yield (
            f"{named('stall_timeout')} is not above {named('renewal_period')}, "
            "so a short stall kills a worker whose leases were in no danger",
            "raise stall_timeout",
        )
    if options.max_lease_age < options.renewal_period:
        yield (
            f"{named('max_lease_age')} is below {named('renewal_period')}, "
            "so a deferred lease counts as a leak before its first renewal",
            "raise or unset max_lease_age",
        )


def _untold(check: str, what: str) -> Finding:
    return Finding("unknown", check, "the server does not say", f"ask its provider whether {what}")
