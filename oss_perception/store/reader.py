"""Reading a store, which may be written at the same time."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from oss_perception.core import boxes
from oss_perception.core.arrays import Ints
from oss_perception.core.class_names import merge_class_names
from oss_perception.errors import PerceptionError
from oss_perception.io.labelled import LabelledFrame, LabelledSet
from oss_perception.io.provenance import Provenance, Role
from oss_perception.similarity.crops import Crops
from oss_perception.store.database import Database
from oss_perception.store.records import CROP, ID_RANGE, Record, Source, row_counts
from oss_perception.store.stretches import EVIDENCE_ROLES, Export, Use, frame_uses
from oss_perception.support.documents import validated

_RECORD_COLUMNS = ", ".join(Record._fields)
_CHUNK_FRAMES = 4096
# A uniform sample of this many frames describes the crops as well as all would.
SAMPLE_FRAMES = 50_000


class StoreSize(NamedTuple):
    """The bytes in use, and the most that the store may use."""

    used: int
    limit: int


class ObjectChunk(NamedTuple):
    """N frames of one source: (N,) ids, moments, packed rows and the paths of their recordings."""

    source: Source
    ids: Ints
    timeline: Ints
    time_ns: Ints
    objects: Sequence[bytes]
    recordings: Sequence[str]


class SeenSample(NamedTuple):
    """The id, source and packed crops of every frame seen whose id is under `threshold`."""

    frames: list[tuple[int, Source, bytes]]
    threshold: int


class Summary(TypedDict):
    """What `inspect` says of a store. The counts of what was seen are estimates once it is full."""

    format_version: int
    frames_seen: int
    crops_seen: int
    frames: int
    candidates: int
    reservoir: int
    exported: int
    bytes: int
    size_limit: int
    classes: list[str]
    recordings: list[dict[str, str]]


class Store:
    """The store in `folder`, of any release. Reading never changes it, and threads may share it."""

    def __init__(self, folder: Path, for_writing: bool = False) -> None:
        self.folder = folder
        self._database = Database(folder, for_writing)
        self._sources: dict[str, Source] = {}

    def close(self) -> None:
        """Let go of the file."""
        self._database.close()

    def snapshot(self) -> AbstractContextManager[object]:
        """Inside this, every read sees the store as it was at the first. Other threads wait."""
        return self._database.transaction()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._database.transaction() as sql:
            return sql.execute(query, values).fetchall()

    def _row(self, query: str, *values: object) -> Any:
        rows = self._rows(query, *values)
        if not rows:
            raise PerceptionError(
                f"{self.folder}: an entry is gone; a writer has deleted it, or the store is damaged"
            )
        return rows[0]

    def _added_rows(self, table: str, query: str, *values: object) -> list[Any]:
        """From one of the schema's `ADDED_TABLES`."""
        return self._rows(query, *values) if self._rows(f"PRAGMA table_info({table})") else []

    def _frame_chunks(self, columns: str) -> Iterator[list[Any]]:
        """Rows of all frames in the order of their ids, with which `columns` must start."""
        query = f"SELECT {columns} FROM frames WHERE id > ? ORDER BY id LIMIT {_CHUNK_FRAMES}"
        last_id = -1
        while rows := self._rows(query, last_id):
            yield rows
            last_id = rows[-1][0]

    def crops_threshold(self) -> int:
        """The id under which the store has the crops of every frame that it has seen."""
        return int(self._row("SELECT threshold FROM pools WHERE name = 'crops'")[0])

    def reservoir_threshold(self) -> int:
        """The id under which it has every frame that it has seen: its uniform sample.

        After a raised limit this stays where it was, until the missing frames are mined again.
        """
        (threshold,) = self._row("SELECT threshold FROM pools WHERE name = 'reservoir'")
        missing = self._rows(
            "SELECT id FROM seen WHERE id < ? AND id NOT IN (SELECT id FROM frames) "
            "ORDER BY id LIMIT 1",
            threshold,
        )
        return int(missing[0][0] if missing else threshold)

    def source(self, key: str) -> Source:
        """The source that a record names."""
        if key not in self._sources:
            (description,) = self._row("SELECT description FROM sources WHERE key = ?", key)
            self._sources[key] = validated(
                Source, json.loads(description), f"{self.folder}: damaged store"
            )
        return self._sources[key]

    def class_names(self) -> tuple[str, ...]:
        """The classes of all its sources."""
        keys = self._rows("SELECT key FROM sources ORDER BY key")
        return merge_class_names(name for (key,) in keys for name in self.source(key).class_names)

    def record(self, frame_id: int) -> Record:
        """A stored frame, without its image."""
        return Record(*self._row(f"SELECT {_RECORD_COLUMNS} FROM frames WHERE id = ?", frame_id))

    def jpeg(self, frame_id: int) -> bytes:
        """A stored frame's image."""
        return bytes(self._row("SELECT jpeg FROM images WHERE id = ?", frame_id)[0])

    def objects(self) -> Iterator[ObjectChunk]:
        """The boxes of all stored frames, some thousands of frames at a time."""
        return self._object_chunks("objects")

    def class_totals(self) -> Iterator[ObjectChunk]:
        """As `objects`, with each frame's rows of `TOTAL` in place of its boxes."""
        # A frame that was stored without cues gives its boxes, which are bytes and not text.
        for chunk in self._object_chunks("coalesce(json_extract(cues, '$.totals'), objects)"):
            yield chunk._replace(objects=chunk.source.packed_totals(chunk.objects))

    def _object_chunks(self, packed: str) -> Iterator[ObjectChunk]:
        columns = f"id, timeline, time_ns, {packed}, recording, name, source"
        for rows in self._frame_chunks(columns):
            for key in dict.fromkeys(row[-1] for row in rows):
                own_rows = (row for row in rows if row[-1] == key)
                *numbers, objects, recordings, names, _ = zip(*own_rows, strict=True)
                ids, timeline, time_ns = np.array(numbers, np.int64)
                paths = list(map(_recording_path, recordings, names))
                yield ObjectChunk(self.source(key), ids, timeline, time_ns, objects, paths)

    def seen(self, most: int) -> SeenSample:
        """A uniform sample of up to `most` of the frames seen, stored or not."""
        with self.snapshot():
            rows = self._rows("SELECT id, source, crops FROM seen ORDER BY id LIMIT ?", most + 1)
            threshold = rows.pop()[0] if len(rows) > most else self.crops_threshold()
            frames = [(frame_id, self.source(key), crops) for frame_id, key, crops in rows]
        return SeenSample(frames, threshold)

    def exports(self) -> list[Export]:
        """The frames that went into batches, whether or not they are still stored."""
        rows = self._rows(f"SELECT {', '.join(Export._fields)} FROM exports")
        return [Export(*row) for row in rows]

    def kept(self) -> dict[int, str]:
        """The note of each frame that was kept around a moment, by its id, the earliest first."""
        return dict(self._added_rows("kept", "SELECT id, note FROM kept ORDER BY rowid"))

    def kept_bytes(self) -> int:
        """The room that those take which are in no batch yet."""
        query = "SELECT bytes FROM kept JOIN frames USING (id) WHERE usefulness"
        return sum(size for (size,) in self._added_rows("kept", query))

    def drawn_for(self, promise: str) -> list[int]:
        """The ids of the frames that were drawn for the promise of this `promise_id`."""
        rows = self._added_rows("evidence", "SELECT id FROM evidence WHERE promise = ?", promise)
        return [frame_id for (frame_id,) in rows]

    def is_finished(self, recording: str, key: str) -> bool:
        """Whether the job of this key would add nothing, on the recording of this name."""
        return bool(self._rows("SELECT 1 FROM finished WHERE recording = ?", f"{recording}/{key}"))

    def size(self) -> StoreSize:
        """The bytes in use, and the limit."""
        (limit,) = self._row("SELECT size_limit FROM settings")
        return StoreSize(self._database.file_bytes(), limit)

    def summary(self) -> Summary:
        """Counts of all that the store holds."""

        def count(rows: str, *values: object) -> int:
            return int(self._row(f"SELECT count(*) FROM {rows}", *values)[0])

        with self.snapshot():
            recordings = self._rows("SELECT DISTINCT recording, topic FROM frames ORDER BY 1, 2")
            (crop_bytes,) = self._row("SELECT total(length(crops)) FROM seen")
            sampled_share = self.crops_threshold() / ID_RANGE
            size = self.size()
            return Summary(
                format_version=self._database.format_version,
                frames_seen=round(count("seen") / sampled_share),
                crops_seen=round(crop_bytes / CROP.itemsize / sampled_share),
                frames=count("frames"),
                candidates=count("frames WHERE is_candidate"),
                reservoir=count("frames WHERE id < ?", self.reservoir_threshold()),
                exported=count("exports"),
                bytes=size.used,
                size_limit=size.limit,
                classes=list(self.class_names()),
                recordings=[{"recording": name, "topic": topic} for name, topic in recordings],
            )

    def prelabelled(
        self, record: Record, role: Role, promises: tuple[str, ...] = ()
    ) -> LabelledFrame:
        """A stored frame with its pre-labels, named by its provenance."""
        source = self.source(record.source)
        xyxy, class_id = record.read_cues(source).prelabels(source.unpack(record.objects))
        size = (record.height, record.width)
        # Whole pixels come back unchanged from every label format.
        xyxy = np.rint(boxes.clip(xyxy, size)).astype(np.float64)
        rows = boxes.sizes(xyxy).min(axis=1) > 0
        image = _StoredImage(self, record.id)
        labels = tuple(source.class_names[index] for index in class_id[rows].tolist())
        frame = LabelledFrame("", xyxy[rows], labels, image, size, reviewed=False)
        provenance = Provenance(
            role,
            f"{record.id:016x}",
            frame.labels_digest(),
            record.stamp_ns,
            record.recording,
            record.topic,
            promises,
        )
        return replace(frame, name=provenance.file_name())

    def as_set(self) -> LabelledSet:
        """All but the rejected frames, with their pre-labels and the roles that a batch gives."""
        with self.snapshot():
            chunks = self._frame_chunks(_RECORD_COLUMNS)
            records = [Record(*row) for rows in chunks for row in rows]
            timeline = np.array([record.timeline for record in records], np.int64)
            time_ns = np.array([record.time_ns for record in records], np.int64)
            exports = self.exports()
            uses = frame_uses(timeline, time_ns, exports).tolist()
            rejected = {one.id for one in exports if one.role == "rejected"}
            threshold = self.reservoir_threshold()
            frames = [
                self.prelabelled(record, _role(use, record.id < threshold))
                for record, use in zip(records, uses, strict=True)
                if record.id not in rejected
            ]
            return LabelledSet(str(self.folder), self.class_names(), frames, "store")


def _recording_path(recording: str, frame_name: str) -> str:
    """Tells `monday/front.mp4` from `tuesday/front.mp4`, as far as a frame's name has its path."""
    path, mark, number = frame_name.rpartition("#")
    if mark and number.isdecimal():
        return path
    return f"{frame_name.rpartition(f'/{recording}/')[0]}/{recording}"


def _role(use: int, in_reservoir: bool) -> Role:
    if use == Use.PICKING:
        return "picked"
    return EVIDENCE_ROLES.get(use, "reserved") if in_reservoir else "reserved"


@dataclass(frozen=True)
class _StoredImage:
    store: Store
    frame_id: int

    def read_bytes(self) -> bytes:
        return self.store.jpeg(self.frame_id)

    def __str__(self) -> str:
        return f"{self.store.folder}#{self.frame_id:016x}"


def unpack_crops(frames: Sequence[tuple[Source, bytes]], name: str) -> Crops:
    """The packed crops of some frames as one set, whose `frame` is the index into `frames`."""
    numbers_by_source = defaultdict(list)
    for number, (source, _) in enumerate(frames):
        numbers_by_source[source.key].append(number)
    parts = [Crops.empty(name)]
    for numbers in numbers_by_source.values():
        class_names = frames[numbers[0]][0].class_names
        blobs = [frames[number][1] for number in numbers]
        crops = np.frombuffer(b"".join(blobs), CROP)
        frame = np.repeat(numbers, row_counts(blobs, CROP))
        parts.append(
            Crops(name, class_names, crops["class_id"], crops["features"], frame, "detections")
        )
    return Crops.concatenate(parts, name)


def seen_crops(stores: Sequence[Store], most: int = SAMPLE_FRAMES) -> Crops:
    """The crops of all that the stores have seen, from a uniform sample of `most` frames each."""
    samples = [store.seen(most) for store in stores]
    threshold = min(sample.threshold for sample in samples)
    frames = {
        frame_id: (source, crops)
        for sample in samples
        for frame_id, source, crops in sample.frames
        if frame_id < threshold
    }
    name = " + ".join(str(store.folder) for store in stores)
    crops = unpack_crops([frames[frame_id] for frame_id in sorted(frames)], name)
    return replace(crops, weight=ID_RANGE / threshold)
