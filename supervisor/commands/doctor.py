"""`doctor`: checks the servers and the settings, and gives the mend for each fault."""

import argparse
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from supervisor import connections
from supervisor.commands import checks
from supervisor.commands.checks import Finding
from supervisor.commands.terminal import add_json_flag, answer, table
from supervisor.reports import schedules
from supervisor.reports.outboxes import Outboxes
from supervisor.reports.targets import address_of, find_queues, options_of
from workers.broker.keys import keys_of
from workers.broker.server import acl
from workers.broker.server import facts as server
from workers.core.errors import ConfigurationError, RedisRefusedError, WorkqueueError
from workers.declarations import registry
from workers.declarations.options import FleetSettings, QueueOptions
from workers.declarations.pools import workloads
from workers.redis.address import Address
from workers.redis.connection import Connection

_PINGS = 9

_DESCRIPTION = """\
Check the server and the settings, and give the fix for each fault. It changes nothing, never uses
CONFIG, and reports `unknown` for what the server does not tell. An error makes the exit status 1.

  version      error: Redis is older than 6.2
  memory       warning: over 90% of maxmemory is used
  persistence  warning: the append-only file is off, on a server that can have one
  regions      warning: the database is Active-Active
  eviction     error: the policy can drop queues. A warning with no memory limit, or if allowed
  replication  error: fewer replicas answer than REDIS_MIN_REPLICAS asks for, or WAIT is denied
  permissions  error: the ACL denies a queue's keys or a command of workers; else a warning
  scripts      error: scripts may not read the time, or keys that they do not declare
  round trip   error: it takes a whole renewal period; warning: over a tenth of one
  connections  error: a replica needs over maxclients; warning: a deploy would pass 90% of it.
               Handlers that enqueue or run steps need more than this counts
  groups       error: the stream has only other groups, and none is chosen; warning: it has two
  schedules    warning: workers have found that a stored schedule cannot fire
  outbox       error: its table cannot be read; warning: a row was refused, or has waited 30s
  settings     error or warning: they contradict each other, the host, or a grace period of 30s

--json prints `ok` and `checks`, each with `level`, `check`, `found` and its fix, `mend`."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "doctor", help="check the server and the settings", description=_DESCRIPTION
    )
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    findings = list(_examine(settings))
    is_well = all(finding.level != "error" for finding in findings)
    result = {"ok": is_well, "checks": [finding._asdict() for finding in findings]}
    answer(args, result, table(("RESULT", "CHECK", "FINDING"), _rows(findings)))
    return 0 if is_well else 1


def _rows(findings: list[Finding]) -> Iterator[tuple[str, str, str]]:
    for level, check, found, mend in findings:
        yield level, check, found
        if mend:
            yield "", "", f"mend: {mend}"


def _examine(settings: FleetSettings) -> Iterator[Finding]:
    # The empty key stands for the fleet-wide settings and server.
    keys = list(registry.queues()) or ["", *settings.queues]
    faults = [*checks.fleet_settings(settings)]
    servers: defaultdict[Address, dict[str, QueueOptions]] = defaultdict(dict)
    for key in keys:
        served = servers[address_of(settings, key)]
        try:
            served[key] = options_of(settings, key)
        except ConfigurationError as error:
            found, _, mend = str(error).rpartition(". ")
            faults.append(Finding("error", "settings", found, mend))
            continue
        for found, mend in checks.queue_settings(served[key]):
            faults.append(Finding("warning", "settings", f"{key}: {found}" if key else found, mend))
    yield from faults or [Finding("ok", "settings", "none contradicts another")]
    for name, reading in Outboxes().read().items():
        yield from checks.outbox(name, reading)
    for address, queues in servers.items():
        try:
            yield from _examine_server(address, queues, settings)
        except WorkqueueError as error:
            mend = "check the Redis URL, and that the server runs and can be reached from here"
            is_explained = isinstance(error, ConfigurationError | RedisRefusedError)
            yield Finding("error", "server", str(error), "" if is_explained else mend)


def _examine_server(
    address: Address, queues: Mapping[str, QueueOptions], settings: FleetSettings
) -> Iterator[Finding]:
    with closing(Connection(address, "wq-command")) as connection:
        facts = server.read_facts(connection)
        yield Finding("ok", "server", f"{address} answers")
        for check in (checks.version, checks.memory, checks.persistence):
            yield check(facts)
        if server.is_active_active(connection):
            yield checks.regions()
        for key, options in queues.items():
            yield from checks.pending_limit(facts, key, options)
        keys = server.find_queue_keys(address) if "" in queues else list(queues)
        # A cluster's masters may be set up differently, so each queue's own is asked.
        of_masters = (keys if address.topology == "cluster" else []) or [""]
        yield from dict.fromkeys(
            each for key in of_masters for each in _examine_master(connection, key)
        )
        permissions = [_examine_acl(connection, key) for key in keys]
        yield from dict.fromkeys(permissions)  # queues mostly share one finding
        if any(finding.level == "error" for finding in permissions):
            return
        try:
            server.try_scripts(connection, keys[0] if keys else "workqueue")
        except ConfigurationError as error:
            yield Finding("error", "scripts", str(error))
            return
        round_trip = statistics.median(server.round_trips(connection, _PINGS))
    if not queues:
        return
    yield checks.round_trip(round_trip, min(each.renewal_period for each in queues.values()))

    admins = find_queues(settings, keys)
    workers = [worker for admin in admins.values() for worker in admin.roster().workers]
    replicas = len({worker.replica for worker in workers})
    consumers = [each for each in registry.consumers() if each.key in queues]
    per_replica = connections.of_replica(address, workloads(consumers, settings), settings)
    seen = len({worker.name for worker in workers}) // max(replicas, 1)
    per_replica = per_replica or connections.of_workers(seen)
    yield checks.connections(facts, per_replica, replicas)
    for key, admin in admins.items():
        yield checks.groups(key, options_of(settings, key), server.groups_of(address, key))
        if troubled := schedules.troubled_in(admin):
            found = f"{key} {schedules.trouble_with(troubled)}"
            mend = f"set each anew or delete it: see `schedules list {shlex.quote(key)}`"
            yield Finding("warning", "schedules", found, mend)


def _examine_master(connection: Connection, key: str) -> Iterator[Finding]:
    facts, address = server.read_facts(connection, key), connection.address
    yield checks.eviction(facts, is_allowed=address.allows_eviction)
    if wanted := address.min_replicas:
        try:
            yield checks.replication(server.count_replicas(connection), wanted)
        except (ConfigurationError, RedisRefusedError) as error:
            yield Finding("error", "replication", str(error), "allow WAIT: add +wait to the ACL")


def _examine_acl(connection: Connection, key: str) -> Finding:
    try:
        lacking = acl.find_lacking(connection, keys_of(key))
    except ConfigurationError as error:
        return Finding("error", "permissions", f"{key}: {error}")
    address = connection.address
    has_own_user = bool(address.credentials) or "username" in address.options
    return checks.permissions(lacking, has_own_user=has_own_user)
