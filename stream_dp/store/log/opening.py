"""What the ledger remembers of `serve`: the logs that a stream uses, and the windows it has opened."""

from __future__ import annotations

import contextlib
import json
import logging
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stream_dp.errors import BacklogError, LedgerError, UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.pins import digest
from stream_dp.store.keys import FORMAT, StreamKeys, is_readable
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.amending import superseded
from stream_dp.store.ledger.ledger import Ledger, check_verdict
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.log.gaps import report_gaps
from stream_dp.store.log.log import Log
from stream_dp.store.redis.connection import Server

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Logs:
    """A stream's logs, in the order of their ids. `changed_at` is when the set last changed, or 0.

    `first_steps` has, for each metric with rolling windows, the step in which it was first served.
    """

    logs: tuple[Log, ...]
    changed_at: int
    first_steps: Mapping[str, int]


def next_windows(ledger: Ledger, registration: Registration) -> dict[str, int]:
    """For each metric, the earliest window that `serve` has opened and not released."""
    found = with_prefix(ledger.read([registration.keys.stream])[0], "next:")
    if not found.keys() >= registration.spec.metrics.keys():
        check_verdict("changed", ledger.server)
    return {name: int(found[name]) for name in registration.spec.metrics}


def opened_windows(ledger: Ledger, registration: Registration, metric: str) -> range:
    """The windows whose events may be in `serve`'s log, unreleased."""
    stored, spec = ledger.read([registration.keys.stream])[0], registration.spec
    if f"next:{metric}" not in stored:
        return range(0)
    until = int(stored["served_until"]) * 10**6 + spec.stream.max_ahead.typical
    schedule = Schedule.of(spec, metric)
    # An event counts in every rolling window that has its step.
    return range(int(stored[f"next:{metric}"]), schedule.windows.index(until) + schedule.steps)


def close_logs_to_amend(ledger: Ledger, preview: Registration, servers: Sequence[Server], forget: bool) -> None:
    """If registering would amend a served stream, make its logs refuse every process until `open_logs`.

    The amendment's first window is chosen by the clock, as one that no logged event can be in. So read that clock
    after this.
    """
    [stored] = ledger.read([preview.keys.stream])
    amends = any(len(own) > len(superseded(stored, name)) + 1 for name, own in preview.revisions.items())
    if amends and "logs" in stored:
        for log_id, server in _identify(ledger, preview.keys, servers, json.loads(stored["logs"]), forget).items():
            _open(server, preview.keys, log_id, "closed", {})


def open_logs(ledger: Ledger, registration: Registration, servers: Sequence[Server], forget: bool) -> Logs:
    """Start serving a stream, or go on. Windows that ended before a metric was first served are skipped."""
    keys, spec = registration.keys, registration.spec
    while True:
        stored, now = ledger.read([keys.stream])[0], ledger.server.now()
        ids = _identify(ledger, keys, servers, json.loads(stored.get("logs", "[]")), forget)
        wanted = {f"next:{name}": "" for name in with_prefix(stored, "next:")}
        for name in spec.metrics:
            first = max(Schedule.of(spec, name).windows.index(now), 0)
            wanted[f"next:{name}"] = stored.get(f"next:{name}", str(first))
            if f"next:{name}" not in stored:
                wanted[f"served_from:{name}"] = str(now)
            if spec.metrics[name].every:
                going_on = stored.get(f"first_step:{name}") if f"next:{name}" in stored else None
                wanted[f"first_step:{name}"] = going_on or wanted[f"next:{name}"]
        wanted["grace"] = str(spec.stream.grace.typical)
        wanted["logs"] = json.dumps(sorted(ids))
        wanted["served_until"] = stored.get("served_until", str(now // 10**6))
        if stored.get("logs", wanted["logs"]) != wanted["logs"]:
            wanted["logs_changed_at"] = str(now)
        changes = {(keys.stream, name): new for name, new in wanted.items() if stored.get(name, "") != new}
        if not changes or ledger.amend({field: stored.get(field[1], "") for field in changes}, changes):
            break
    report_gaps(ledger, registration, with_prefix(stored, "next:"), now)

    # 1. The new fingerprint stops any process that has other logs or an older format. 2. Every log then catches up
    # with the furthest seal, before any takes an event, so none is accepted for a window being released.
    fingerprint = digest([registration.fingerprint, wanted["logs"], FORMAT])
    # `run` may have released later windows while nothing was serving. They take no events either.
    releases = ReleaseStore(ledger, registration.name)
    first_open = {name: max(int(wanted[f"next:{name}"]), releases.through(name)) for name in spec.metrics}
    for name in with_prefix(stored, "next:").keys() - spec.metrics.keys():
        log.warning("%s: metric %s is no longer in the spec; its unreleased events are dropped", keys.name, name)
    logs = [Log(ids[log_id], keys, log_id, fingerprint, registration.partitions) for log_id in sorted(ids)]
    for each in logs:
        if each.id in stored.get("logs", ""):
            _open(each.server, keys, each.id, fingerprint, {})
            sealed = each.state().first_open
            first_open = {name: max(window, sealed.get(name, 0)) for name, window in first_open.items()}
    for each in logs:
        _open(each.server, keys, each.id, fingerprint, first_open)
    changed_at = int(wanted.get("logs_changed_at") or stored.get("logs_changed_at", "0"))
    return Logs(tuple(logs), changed_at, {name: int(step) for name, step in with_prefix(wanted, "first_step:").items()})


def _open(server: Server, keys: StreamKeys, log_id: str, fingerprint: str, seals: Mapping[str, int]) -> None:
    args = [FORMAT, log_id, fingerprint, len(seals), *(item for pair in seals.items() for item in pair)]
    check_verdict(server.script("open_log", [keys.log], args)[0], server)


def refuse_newer_logs(stream: str, servers: Sequence[Server]) -> None:
    """Call this before anything is written, to the ledger as well."""
    for server in servers:
        if (fields := server.fields(StreamKeys(stream).log)) and not is_readable(fields.get("format")):
            check_verdict("format", server)


def _identify(
    ledger: Ledger, keys: StreamKeys, servers: Sequence[Server], known: list[str], forget: bool
) -> dict[str, Server]:
    """Each server by the id of its log, which starts with the ledger's. A server without a log gets one."""
    found = [server.fields(keys.log) for server in servers]
    for server, fields in zip(servers, found, strict=True):
        if fields and not fields["id"].startswith(f"{ledger.id}-"):
            raise LedgerError(
                f"Redis at {server.address} holds a log of {keys.name} that belongs to another ledger; use "
                "another server, or empty this one"
            )
    missing = set(known) - {fields.get("id") for fields in found}
    if missing and not forget:
        raise UsageError(
            f"{len(missing)} of the {len(known)} event logs of {keys.name} cannot be found, and may hold events "
            "that were acknowledged. Pass every --log used before (the ledger's own URL if there was none), "
            "or --forget-logs to go on without those events"
        )
    ids = {}
    for server, fields in zip(servers, found, strict=True):
        if not fields:
            _open(server, keys, f"{ledger.id}-{secrets.token_hex(8)}", "", {})
        ids[server.fields(keys.log)["id"]] = server
    return ids


def record_shards(ledger: Ledger, registration: Registration, shards: Sequence[Mapping[str, int]]) -> None:
    """Leave the shards' exact figures where any service process can show them to the operator."""
    with contextlib.suppress(BacklogError), ledger.server.commands() as client:
        client.set(registration.keys.shards, json.dumps(shards), ex=30)


def recorded_shards(ledger: Ledger, registration: Registration) -> list[dict[str, int]]:
    with ledger.server.commands() as client:
        shards: list[dict[str, int]] = json.loads(client.get(registration.keys.shards) or "[]")
    return shards
