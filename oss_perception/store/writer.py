"""Writing a store within its size limit."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from pydantic import Field

from oss_perception.errors import PerceptionError
from oss_perception.store.database import Database
from oss_perception.store.pools import Pools
from oss_perception.store.reader import Store
from oss_perception.store.records import ID_RANGE, Record, Source
from oss_perception.store.stretches import Export
from oss_perception.support.documents import Schema

GIGABYTE = 10**9
DEFAULT_MAX_GB = 20.0
# Shrinking commits this often, so that its log needs little disk.
_EVICTIONS_PER_COMMIT = 64
# Above that of any frame which nobody asked to keep.
_KEPT_USEFULNESS = 1e30


class Limits(Schema):
    """The room that a store may take, in gigabytes.

    Attributes:
        max_gb: A new store's limit, or a higher one for an old store. Unset, a store keeps its own,
            and a new one gets `DEFAULT_MAX_GB`.
        min_free_gb: Writing stops when the disk has less than this free.
    """

    max_gb: float | None = Field(None, gt=0, le=1e6)
    min_free_gb: float = Field(1.0, ge=0)


def _in_bytes(gigabytes: float) -> int:
    return max(round(gigabytes * GIGABYTE), 1)


class StoreWriter(Store):
    """A store that is open for writing. It is made if missing, and migrated if old.

    Opening never lowers the store's limit: that takes `set_limit`.
    """

    def __init__(self, folder: Path, limits: Limits) -> None:
        super().__init__(folder, for_writing=True)
        self._min_free = limits.min_free_gb * GIGABYTE
        own_limit = self.size().limit
        if limits.max_gb and _in_bytes(limits.max_gb) < own_limit:
            self.close()
            raise PerceptionError(
                f"{folder}: the store's limit is {own_limit / GIGABYTE:g} GB, and a lower one may "
                "delete frames. Leave the limit unset, or shrink the store with: "
                f"oss-perception resize {folder} --max-gb {limits.max_gb:g}"
            )
        if limits.max_gb or not own_limit:
            self.set_limit(limits.max_gb or DEFAULT_MAX_GB)

    def set_limit(self, max_gb: float) -> None:
        """Change the limit. A lower one deletes the frames that `frames_lost_at` counts."""
        with self._database.transaction("IMMEDIATE") as sql:
            _write_limit(sql, max_gb)
        is_overfull = True
        while is_overfull:
            with self._database.transaction("IMMEDIATE") as sql:
                is_overfull = all(Pools(sql).evict_one() for _ in range(_EVICTIONS_PER_COMMIT))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        free = shutil.disk_usage(self.folder).free
        if free < self._min_free:
            raise PerceptionError(
                f"{self.folder}: the disk has {free / GIGABYTE:.2f} GB free, "
                f"under the margin of {self._min_free / GIGABYTE:g} GB that the store leaves"
            )
        with self._database.transaction("IMMEDIATE") as sql:
            yield sql
            Pools(sql).evict()

    def add(self, record: Record, source: Source, jpeg: Callable[[], bytes]) -> bool:
        """Commit one frame, and return whether it was new. `jpeg` is called only if it is kept."""
        with self._writing() as sql:
            if _is_stored_alike(sql, record):
                return False
            _add_source(sql, source)
            is_unseen = Pools(sql).add_seen(record.id, record.source, record.crops)
            return _offer_frame(sql, record, jpeg) or is_unseen

    def keep(self, record: Record, source: Source, jpeg: bytes, note: str) -> None:
        """Commit a frame that is to stay until a batch has taken it."""
        with self._writing() as sql:
            _add_source(sql, source)
            sql.execute("INSERT OR IGNORE INTO kept VALUES (?, ?)", [record.id, note])
            if _is_stored_alike(sql, record):
                # Later frames may have added to its cues.
                query = "SELECT cues FROM frames WHERE id = ?"
                record = record._replace(cues=sql.execute(query, [record.id]).fetchone()[0])
            _offer_frame(sql, record, lambda: jpeg)

    def revise(self, cues: Mapping[int, str], usefulness: Mapping[int, float]) -> None:
        """Replace the cues of stored frames, and raise the usefulness of some, all by their ids."""
        with self._writing() as sql:
            sql.executemany(
                "UPDATE frames SET cues = ? WHERE id = ?", zip(cues.values(), cues, strict=True)
            )
            for frame_id, raised in usefulness.items():
                Pools(sql).promote(frame_id, raised)

    def absorb(self, other: Store) -> None:
        """Take over all that another store holds, as if its frames had been added here."""
        with other.snapshot():
            with self._writing() as sql:
                Pools(sql).tighten("crops", other.crops_threshold())
                Pools(sql).tighten("reservoir", other.reservoir_threshold())
            for chunk in other.objects():
                for frame_id in chunk.ids.tolist():
                    record = other.record(frame_id)._replace(source=chunk.source.key)
                    self.add(record, chunk.source, partial(other.jpeg, frame_id))
            with self._writing() as sql:
                for frame_id, source, crops in other.seen(ID_RANGE).frames:
                    _add_source(sql, source)
                    Pools(sql).add_seen(frame_id, source.key, crops)

    def mark_finished(self, recording: str, key: str) -> None:
        """Note that a job has mined a recording whole. That holds until a frame is replaced."""
        with self._database.transaction("IMMEDIATE") as sql:
            sql.execute("INSERT OR IGNORE INTO finished VALUES (?)", [f"{recording}/{key}"])

    def mark_exported(self, exports: Sequence[Export], batch: str) -> None:
        """Note a batch's frames. They become the least useful, and give their room to new ones."""
        with self._database.transaction("IMMEDIATE") as sql:
            sql.executemany(
                f"REPLACE INTO exports (batch, {', '.join(Export._fields)}) "
                f"VALUES (?{', ?' * len(Export._fields)})",
                [(batch, *export) for export in exports],
            )
            sql.executemany(
                "UPDATE frames SET usefulness = 0 WHERE id = ?", [[one.id] for one in exports]
            )
            Pools(sql).reopen_candidates()

    def mark_evidence(self, drawn: Sequence[tuple[str, int]]) -> None:
        """Note for which promises frames were drawn, as pairs of `promise_id` and frame id."""
        with self._database.transaction("IMMEDIATE") as sql:
            sql.executemany("REPLACE INTO evidence VALUES (?, ?)", drawn)

    def flush(self) -> None:
        """Make all commits so far safe from a power cut, or raise. Readers don't hold it up."""
        self._database.flush()


def frames_lost_at(folder: Path, max_gb: float) -> Counter[str]:
    """How many frames of each recording a limit would delete. The store stays as it is."""
    by_recording = "SELECT recording, count(*) FROM frames GROUP BY recording"
    database = Database(folder, for_writing=False)
    with closing(database), database.transaction("IMMEDIATE") as sql:
        before = Counter(dict(sql.execute(by_recording)))
        # An empty table stands in for the images, so that the rehearsal moves none.
        sql.execute("CREATE TEMP TABLE images (id INTEGER PRIMARY KEY)")
        _write_limit(sql, max_gb)
        Pools(sql).evict()
        after = Counter(dict(sql.execute(by_recording)))
        sql.rollback()
    return before - after


def _write_limit(sql: sqlite3.Connection, max_gb: float) -> None:
    (old_limit,) = sql.execute("SELECT size_limit FROM settings").fetchone()
    if _in_bytes(max_gb) > old_limit:
        Pools(sql).reopen_all()
        # So that mining the same recordings again fills the room.
        sql.execute("DELETE FROM finished")
    sql.execute("UPDATE settings SET size_limit = ?", [_in_bytes(max_gb)])


def _is_stored_alike(sql: sqlite3.Connection, record: Record) -> bool:
    """Two policies may share a source, and differ only in which boxes they keep."""
    query = "SELECT 1 FROM frames WHERE id = ? AND source = ? AND objects = ?"
    return bool(sql.execute(query, [record.id, record.source, record.objects]).fetchone())


def _add_source(sql: sqlite3.Connection, source: Source) -> None:
    if not sql.execute("SELECT 1 FROM sources WHERE key = ?", [source.key]).fetchone():
        sql.execute("INSERT INTO sources VALUES (?, ?)", [source.key, source.model_dump_json()])


def _mark_unfinished(sql: sqlite3.Connection, recording: str) -> None:
    """The range holds all that starts with the name and a slash, since 0 follows / in ASCII."""
    bounds = [f"{recording}/", f"{recording}0"]
    sql.execute("DELETE FROM finished WHERE recording > ? AND recording < ?", bounds)


def _offer_frame(sql: sqlite3.Connection, record: Record, jpeg: Callable[[], bytes]) -> bool:
    """Store the frame if a pool takes it, in place of another model's description of it."""
    pools = Pools(sql)
    if old := sql.execute("SELECT recording FROM frames WHERE id = ?", [record.id]).fetchone():
        pools.remove_frame(record.id)
        _mark_unfinished(sql, *old)
    # A migrated store had to guess some timelines. An export must stay with its neighbours.
    is_exported = sql.execute(
        "UPDATE exports SET timeline = ?, time_ns = ? WHERE id = ?",
        [record.timeline, record.time_ns, record.id],
    ).rowcount
    if is_exported:
        record = record._replace(usefulness=0.0)
    elif sql.execute("SELECT 1 FROM kept WHERE id = ?", [record.id]).fetchone():
        record = record._replace(usefulness=_KEPT_USEFULNESS)
    is_candidate = pools.takes_candidate(record.usefulness)
    is_taken = is_candidate or record.id < pools.id_threshold("reservoir")
    if is_taken:
        pools.add_frame(record, jpeg(), is_candidate)
    return is_taken
