"""Bounds the history, since the whole database is written on each save. What was spent is kept as totals."""

from sqlite3 import Connection

from reconciler.core.model.records import Records

KEPT_JOBS = 2000
KEPT_INSTANCES = 1000
KEPT_EVENTS = 5000
KEPT_COMMITS = 500

# Over `jobs AS job`: no later submission of its run, and no later attempt in its lane.
IS_LATEST = """
    job.submitted_at = (SELECT max(submitted_at) FROM jobs WHERE run = job.run) AND job.attempt =
    (SELECT max(attempt) FROM jobs WHERE run = job.run AND submitted_at = job.submitted_at AND lane = job.lane)
"""


def prune(connection: Connection, in_use: Records) -> None:
    """Leaves what the pass has loaded, and the latest jobs of its runs, which `status` and `logs` show."""
    _prune_jobs(connection, in_use)
    _prune_instances(connection, in_use)
    connection.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", [KEPT_EVENTS])
    connection.execute(
        "DELETE FROM commits WHERE key IN (SELECT key FROM commits ORDER BY position DESC LIMIT -1 OFFSET ?)",
        [KEPT_COMMITS],
    )


def _prune_jobs(connection: Connection, in_use: Records) -> None:
    old = connection.execute(
        f"SELECT key, run, {IS_LATEST} FROM jobs AS job WHERE open = 0 ORDER BY created_at DESC LIMIT -1 OFFSET ?",
        [KEPT_JOBS],
    )
    keys = [[key] for key, run, latest in old if key not in in_use.jobs and not (latest and run in in_use.runs)]
    connection.executemany(
        """
        INSERT INTO pruned_jobs SELECT run, price * max(ended_at - started_at, 0) / 3600 FROM jobs
        WHERE key = ? AND started_at IS NOT NULL AND price > 0
        ON CONFLICT (run) DO UPDATE SET dollars = dollars + excluded.dollars
        """,
        keys,
    )
    connection.executemany("DELETE FROM jobs WHERE key = ?", keys)


def _prune_instances(connection: Connection, in_use: Records) -> None:
    old = connection.execute(
        "SELECT key FROM instances WHERE open = 0 ORDER BY ended_at DESC LIMIT -1 OFFSET ?", [KEPT_INSTANCES]
    )
    keys = [[key] for (key,) in old if key not in in_use.instances]
    connection.executemany(
        """
        INSERT INTO pruned_rentals SELECT fleet, price * (ended_at - rented_at) / 3600, rented_at, ended_at
        FROM instances WHERE key = ? AND ended_at > rented_at
        ON CONFLICT (fleet) DO UPDATE SET dollars = dollars + excluded.dollars,
            rented_at = min(rented_at, excluded.rented_at), ended_at = max(ended_at, excluded.ended_at)
        """,
        keys,
    )
    connection.executemany("DELETE FROM instances WHERE key = ?", keys)
