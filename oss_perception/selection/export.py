"""Writing a batch for a labelling tool."""

import fcntl
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from oss_perception.core.class_names import merge_class_names
from oss_perception.datasets.origins import origins
from oss_perception.errors import PerceptionError
from oss_perception.io.labelled import LabelledFrame, LabelledSet, box_array, file_name
from oss_perception.io.labels import WRITERS
from oss_perception.io.provenance import STILLS, Role
from oss_perception.report.batch import Card, write_batch_page
from oss_perception.selection.choose import Choice, Request, select
from oss_perception.selection.contact_sheets import write_contact_sheets
from oss_perception.selection.failures import Cause
from oss_perception.selection.guided import NO_GUIDES, Guides
from oss_perception.similarity.oss import compare
from oss_perception.store.database import require_store
from oss_perception.store.reader import Store, seen_crops, unpack_crops
from oss_perception.store.records import Record, Source
from oss_perception.store.stretches import EVIDENCE_ROLES, Export
from oss_perception.store.writer import Limits, StoreWriter
from oss_perception.support.documents import Document, Migration, Schema
from oss_perception.support.files import require_vacant, staged_folder

_log = logging.getLogger(__name__)

MANIFEST_FILE = "batch.json"
PAGE_FILE = "batch.html"
# A folder is of unrelated images if this share of them don't continue the one before.
_STILLS_SHARE = 0.75


class BatchFrame(Schema):
    """A frame of a batch.

    Attributes:
        file: Its name in `images/`.
        recording, topic, frame, stamp_ns: Where it came from, in full.
        random: Whether it belongs to the random share.
        role: What it may be used for.
        reason: Why it was chosen.
        cause: The box that did most for its pick, if one did.
    """

    file: str
    recording: str
    topic: str
    frame: str
    stamp_ns: int
    random: bool
    role: Role
    reason: str
    cause: Cause | None = None

    @property
    def origin(self) -> str:
        """Its recording and its name there, in short."""
        # The logger's names hold the camera's topic, whose slashes make no path.
        is_logged = self.frame.startswith(f"{self.recording} {self.topic} ")
        name = self.frame if is_logged else file_name(self.frame)
        return name if name.startswith(self.recording) else f"{self.recording}/{name}"


def _add_roles(fields: dict[str, Any]) -> dict[str, Any]:
    frames = [one | {"role": "random" if one["random"] else "picked"} for one in fields["frames"]]
    return fields | {"frames": frames}


class Batch(Document):
    """A batch's manifest.

    Attributes:
        request: What was asked for.
        label_format: That of its pre-labels.
        oss: Of its kept detections against all that the stores have seen. None if that is nothing.
        warnings: Where the batch falls short of the request, in words.
        frames: Those of kept moments, the picks, and then the evidence.
    """

    KIND: ClassVar[str] = "batch"
    MIGRATIONS: ClassVar[tuple[Migration, ...]] = (_add_roles,)

    request: Request
    label_format: str = "coco"
    oss: float | None
    warnings: tuple[str, ...] = ()
    frames: tuple[BatchFrame, ...]


def write_images(frames: Sequence[LabelledFrame], folder: Path) -> None:
    """Copy each frame's image to `folder/images`, under the frame's name."""
    (folder / "images").mkdir()
    for frame in frames:
        (folder / "images" / frame.name).write_bytes(frame.require_image().read_bytes())


def _shortfalls(frames: Sequence[BatchFrame], request: Request) -> Iterator[str]:
    if len(frames) < request.count:
        limits = {"--focus": request.focus, "--max-per-recording": request.max_per_recording}
        options = " and ".join(option for option, value in limits.items() if value)
        yield (
            f"asked for {request.count} frames, but only {len(frames)} new, distinct ones could "
            f"be taken{f' under {options}' if options else ''}"
        )
    roles = Counter(frame.role for frame in frames)
    drawn = sum(frame.random for frame in frames)
    if drawn < request.random_count:
        yield (
            f"the random share has {drawn} of {request.random_count} frames: it must come from "
            "other minutes of driving than the picks, and too few are stored. Mine more driving "
            "to get frames for fit and evaluate"
        )
    elif bool(roles["fit"]) != bool(roles["test"]):
        yield (
            f"the random share has no frames for {'evaluate' if roles['fit'] else 'fit'}; "
            "that takes a larger share, or more driving"
        )


def _are_stills(records: Sequence[Record]) -> bool:
    """Whether neither the stamps, the names nor the pixels of a recording show a sequence."""
    if any(record.topic or record.stamp_ns for record in records):
        return False
    found = origins([LabelledFrame(record.name, box_array(), ()) for record in records])
    series = Counter(origin.named for origin in found if origin.named)
    alone = sum(
        not record.time_ns and not origin.seconds and series[origin.named] < 2
        for record, origin in zip(records, found, strict=True)
    )
    return alone >= _STILLS_SHARE * len(records)


class Entry(NamedTuple):
    """A frame as a batch holds it: with its pre-labels, its line in the manifest and its crops."""

    frame: LabelledFrame
    listed: BatchFrame
    crops: tuple[Source, bytes]


def entries_of(choices: Sequence[Choice]) -> list[Entry]:
    """Their names tell `fit` which folders are of stills, since the batch alone can't show it."""
    by_recording: dict[str, list[Record]] = {}
    for choice in choices:
        by_recording.setdefault(choice.record.recording, []).append(choice.record)
    stills = {name for name, records in by_recording.items() if _are_stills(records)}
    return [_entry(choice, choice.record.recording in stills) for choice in choices]


def _entry(choice: Choice, is_still: bool) -> Entry:
    record = choice.record
    named = record._replace(topic=STILLS) if is_still else record
    frame = choice.store.prelabelled(named, choice.role, choice.promises)
    listed = BatchFrame(
        file=frame.name,
        recording=record.recording,
        topic=record.topic,
        frame=record.name,
        stamp_ns=record.stamp_ns,
        random=choice.role in (*EVIDENCE_ROLES.values(), "random"),
        role=choice.role,
        reason=choice.reason,
        cause=choice.cause,
    )
    return Entry(frame, listed, (choice.store.source(record.source), record.crops))


def note_batch(store: StoreWriter, choices: Sequence[Choice], name: str) -> None:
    """Tell a store what the batch of this name took, so that later ones heed it."""
    store.mark_exported([choice.as_export() for choice in choices], name)
    store.mark_evidence([(promise, one.record.id) for one in choices for promise in one.promises])


@contextmanager
def _sole_exporter(folder: Path) -> Iterator[None]:
    """Exports from one store take turns. SQLite's own lock would hold up the logger too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.info("Waiting for another export from %s", folder)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass
class Exporter:
    """Writes one batch from open `stores`. Those are told of `taken` and `rejected` after."""

    stores: Sequence[Store]
    name: str
    label_format: str
    folder: Path
    taken: Sequence[Choice] = ()
    rejected: Sequence[Export] = ()

    def write(self, entries: Sequence[Entry], request: Request, warnings: Sequence[str]) -> Batch:
        """Write the images, the pre-labels, the page and the manifest."""
        frames, listed, crops = zip(*entries, strict=True)
        class_names = merge_class_names(
            chain(*(store.class_names() for store in self.stores), *(one.labels for one in frames))
        )
        write_images(frames, self.folder)
        WRITERS[self.label_format](LabelledSet(self.name, class_names, frames), self.folder)
        captions = [f"{number} {one.role}" for number, one in enumerate(listed, 1)]
        write_contact_sheets(frames, captions, self.folder)
        seen = seen_crops(self.stores)
        batch = Batch(
            request=request,
            label_format=self.label_format,
            oss=compare([unpack_crops(crops, self.name)], seen)[0].oss if seen.by_class else None,
            warnings=(*_shortfalls(listed, request), *warnings),
            frames=listed,
        )
        batch.write(self.folder / MANIFEST_FILE)
        cards = [
            Card(frame, one.role, one.origin, one.reason, one.cause) for frame, one, _ in entries
        ]
        page = self.folder / PAGE_FILE
        write_batch_page(page, self.name, cards, class_names, batch.oss, batch.warnings)
        return batch


@contextmanager
def exporting(folders: Sequence[Path], output: Path, label_format: str) -> Iterator[Exporter]:
    """Hold the stores still for one batch, which appears at `output` if the block succeeds."""
    label_format = label_format.lower().replace("_", "-")
    if label_format not in WRITERS:
        raise PerceptionError(
            f"unknown format {label_format!r}; choose one of {', '.join(WRITERS)}"
        )
    require_vacant(output)
    name = output.resolve().name
    distinct = {folder.resolve(): require_store(folder) for folder in folders}
    with ExitStack() as stack:
        # Always locked in the same order, so that two exports can't wait for each other.
        for folder in sorted(distinct):
            stack.enter_context(_sole_exporter(folder))
        stores = [
            stack.enter_context(closing(StoreWriter(folder, Limits())))
            for folder in distinct.values()
        ]
        with staged_folder(output) as staged, ExitStack() as snapshots:
            for store in stores:
                snapshots.enter_context(store.snapshot())
            exporter = Exporter(stores, name, label_format, staged)
            yield exporter
        # Every store notes every frame, so that it heeds them when it is used alone.
        for store in stores:
            store.mark_exported(exporter.rejected, name)
            note_batch(store, exporter.taken, name)


def export_batch(
    folders: Sequence[Path],
    request: Request,
    output: Path,
    label_format: str = "coco",
    guides: Guides = NO_GUIDES,
) -> Batch:
    """Select from the stores, write the batch whole, and note it in each store.

    It reads a snapshot through connections of its own, so a logger goes on writing meanwhile.

    Args:
        folders: The stores.
        request: What the batch is to hold.
        output: The batch's folder, which must be vacant.
        label_format: That of its pre-labels, a key of `WRITERS`.
        guides: The sets that serve the OSS strategy.
    """
    with exporting(folders, output, label_format) as export:
        warnings: list[str] = []
        export.taken = select(export.stores, request, guides, warnings.append)
        return export.write(entries_of(export.taken), request, warnings)
