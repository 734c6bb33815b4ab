"""Writes records as rows: only those that changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from sqlite3 import Connection
from typing import TypeVar

from reconciler.core.model.records import CommitInfo, Event, Instance, Job, Records
from reconciler.redaction import redact_urls
from reconciler.state.codec import decode, encode, storable

T = TypeVar("T")
Columns = dict[str, object]


def write_records(connection: Connection, before: Records, after: Records) -> None:
    if before.deployment != after.deployment:
        write_note(connection, "deployment", encode(after.deployment))
    _write_table(connection, "fleets", before.fleets, after.fleets, lambda _: {})
    _write_table(connection, "volumes", before.volumes, after.volumes, lambda _: {})
    _write_table(connection, "runs", before.runs, after.runs, lambda run: {"open": run.live})
    _write_table(connection, "instances", before.instances, after.instances, _instance_columns)
    _write_table(connection, "jobs", before.jobs, after.jobs, _job_columns)


def write_note(connection: Connection, key: str, text: str | None) -> None:
    if text is None:
        connection.execute("DELETE FROM notes WHERE key = ?", [key])
    else:
        _upsert(connection, "notes", [{"key": key, "record": storable(text)}])


def write_history(connection: Connection, commit: CommitInfo | None, events: Sequence[Event]) -> None:
    if commit:
        _write_commit(connection, commit, "record = excluded.record WHERE record != excluded.record")
    active: dict[str, float] = {}
    for event in map(_redacted, events):
        if not _failed_again(connection, event):
            values = [event.commit, storable(event.target), event.kind, encode(event)]
            connection.execute("INSERT INTO events (commit_id, target, kind, record) VALUES (?, ?, ?, ?)", values)
            active[event.commit] = event.at
    # A commit that is returned to becomes the newest again. One that nobody described is listed by its id.
    for commit_id, at in active.items():
        _write_commit(connection, CommitInfo(commit_id, "", "", at), "position = excluded.position")


def _write_table(
    connection: Connection,
    table: str,
    before: Mapping[str, T],
    after: Mapping[str, T],
    columns: Callable[[T], Columns],
) -> None:
    if before is after:
        return
    connection.executemany(f"DELETE FROM {table} WHERE key = ?", [[key] for key in before if key not in after])
    changed = [(key, new) for key, new in after.items() if (old := before.get(key)) is not new and old != new]
    _upsert(connection, table, [{"key": key, "record": encode(new), **columns(new)} for key, new in changed])


def _upsert(connection: Connection, table: str, rows: list[Columns]) -> None:
    if rows:
        names = list(rows[0])
        connection.executemany(
            f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' for _ in names)}) "
            f"ON CONFLICT (key) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names[1:])} "
            "WHERE record != excluded.record",
            [tuple(row.values()) for row in rows],
        )


def _instance_columns(instance: Instance) -> Columns:
    start = instance.created_at if instance.sent_at is None else instance.sent_at
    gone = instance.phase == "terminated"
    # Whatever is known to be gone must stop adding to the spend, even if nobody saw when it went.
    end = (instance.seen_at or start) if gone and instance.ended_at is None else instance.ended_at
    return {
        "open": not gone,
        "name": instance.name,
        "fleet": instance.fleet,
        "price": instance.offer.price,
        "rented_at": start if instance.is_cloud and instance.cloud_id else None,
        "ended_at": end,
    }


def _job_columns(job: Job) -> Columns:
    return {
        "open": job.live or not (job.collected and job.counted),
        "run": job.label.run,
        "submitted_at": job.label.submitted_at,
        "attempt": job.label.attempt,
        # Attempts are counted within a lane: a service's replicas each have one, and a task's ranks share one.
        "lane": job.label.replica if job.label.kind == "service" else 0,
        "created_at": job.created_at,
        "price": job.price,
        "started_at": job.started_at,
        "ended_at": job.started_at if job.ended_at is None and not job.live else job.ended_at,
    }


def _write_commit(connection: Connection, commit: CommitInfo, if_known: str) -> None:
    connection.execute(
        "INSERT INTO commits VALUES (?, (SELECT coalesce(max(position), 0) + 1 FROM commits), ?) "
        f"ON CONFLICT (key) DO UPDATE SET {if_known}",
        [commit.id, encode(commit)],
    )


def _redacted(event: Event) -> Event:
    return replace(event, reason=storable(redact_urls(event.reason)), message=storable(redact_urls(event.message)))


def _failed_again(connection: Connection, event: Event) -> bool:
    if event.outcome == "done":
        return False
    query = "SELECT record FROM events WHERE target = ? AND kind = ? ORDER BY id DESC LIMIT 1"
    previous = decode(Event, (text for (text,) in connection.execute(query, [storable(event.target), event.kind])))
    return any(replace(earlier, at=event.at) == event for earlier in previous)
