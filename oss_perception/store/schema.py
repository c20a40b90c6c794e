"""A store's tables, and the migrations that bring those of earlier releases up to date."""

import sqlite3
from collections.abc import Callable

from oss_perception.similarity.scenes import directions
from oss_perception.store.records import ID_RANGE
from oss_perception.store.timelines import WALL_CLOCK, Timelines

_TABLES = (
    # Each pool holds all that passes its threshold, which tightens as the pool fills.
    "CREATE TABLE pools (name TEXT PRIMARY KEY, bytes INTEGER NOT NULL, threshold NOT NULL)",
    f"""INSERT INTO pools VALUES
        ('crops', 0, {ID_RANGE}), ('reservoir', 0, {ID_RANGE}), ('candidates', 0, 0.0)""",
    "CREATE TABLE settings (size_limit INTEGER NOT NULL)",
    "INSERT INTO settings VALUES (0)",
    # A source describes its own box columns, so storing another takes no migration.
    "CREATE TABLE sources (key TEXT PRIMARY KEY, description TEXT NOT NULL)",
    "CREATE TABLE seen (id INTEGER PRIMARY KEY, source TEXT NOT NULL, crops BLOB NOT NULL)",
    # Nor does a fact about a whole frame: `cues` is a JSON object of them.
    """CREATE TABLE frames (
        id INTEGER PRIMARY KEY, source TEXT, recording TEXT, topic TEXT, name TEXT,
        stamp_ns INTEGER, height INTEGER, width INTEGER, usefulness REAL, signature BLOB,
        crops BLOB, objects BLOB, bytes INTEGER, is_candidate INTEGER,
        timeline INTEGER, time_ns INTEGER, cues TEXT NOT NULL DEFAULT '{}')""",
    "CREATE INDEX least_useful ON frames (usefulness, id) WHERE is_candidate",
    "CREATE TABLE images (id INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)",
    """CREATE TABLE exports (
        id INTEGER PRIMARY KEY, batch TEXT, signature BLOB, stamp_ns INTEGER,
        role TEXT, timeline INTEGER, time_ns INTEGER)""",
    # Each is a recording's name, a slash and the key of the job that mined it.
    "CREATE TABLE finished (recording TEXT PRIMARY KEY)",
)
# A store may lack these until it is opened for writing, and they then count as empty.
ADDED_TABLES = (
    # The frames around marked moments, in the order of their marking.
    "CREATE TABLE IF NOT EXISTS kept (id INTEGER UNIQUE, note TEXT NOT NULL)",
    # The frames that were drawn for one class's promise.
    "CREATE TABLE IF NOT EXISTS evidence (promise TEXT, id INTEGER, PRIMARY KEY (promise, id))",
)


def _add_moments_and_roles(sql: sqlite3.Connection) -> None:
    sql.execute("ALTER TABLE pools RENAME COLUMN bar TO threshold")
    for column in ("timeline INTEGER", "time_ns INTEGER", "cues TEXT NOT NULL DEFAULT '{}'"):
        sql.execute(f"ALTER TABLE frames ADD COLUMN {column}")
    for column in ("role TEXT", "timeline INTEGER", "time_ns INTEGER"):
        sql.execute(f"ALTER TABLE exports ADD COLUMN {column}")

    timelines = Timelines()
    in_recorded_order = sql.execute(
        "SELECT id, recording, topic, stamp_ns, signature FROM frames "
        "ORDER BY recording, topic, stamp_ns, length(name), name"
    )
    moments = []
    for frame_id, recording, topic, stamp_ns, signature in in_recorded_order:
        (direction,) = directions([signature])
        moment = timelines.place(frame_id, recording, topic, stamp_ns, direction)
        moments.append((*moment, frame_id))
    # Version 1 noted no roles, so any of its exports may have been trained on.
    sql.execute(
        "UPDATE exports SET role = 'picked', timeline = ?, time_ns = stamp_ns", [WALL_CLOCK]
    )
    for table in ("frames", "exports"):
        sql.executemany(f"UPDATE {table} SET timeline = ?, time_ns = ? WHERE id = ?", moments)


# The first turns version 1 into 2, and so on. None may touch `images`, since a reader migrates a
# private copy of all the other tables.
MIGRATIONS: tuple[Callable[[sqlite3.Connection], None], ...] = (_add_moments_and_roles,)
FORMAT_VERSION = len(MIGRATIONS) + 1


def bring_up_to_date(sql: sqlite3.Connection, version: int) -> None:
    """Create the tables if `version` is 0, or else migrate them, in the caller's transaction."""
    if version == 0:
        for statement in _TABLES:
            sql.execute(statement)
    else:
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(sql)
    sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
