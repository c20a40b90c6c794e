"""Opening a SET, and leaving out the frames that would spoil a job."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from oss_perception import boxes
from oss_perception.arrays import count
from oss_perception.detector.model import Description
from oss_perception.errors import PerceptionError
from oss_perception.io.labelled import LabelledFrame, LabelledSet
from oss_perception.io.labels import parse_spec, read_labels
from oss_perception.mining.database import is_store
from oss_perception.mining.store import Store, seen_crops
from oss_perception.similarity.crops import Crops, crops_of, in_one_vocabulary
from oss_perception.similarity.features import FeatureKind
from oss_perception.vocabulary import ClassMap

_log = logging.getLogger(__name__)

# More boxes than this outside their images mean wrong units or wrong images, not slips of the hand.
_MAX_SHARE_OUTSIDE = 0.05


def open_set(spec: str) -> LabelledSet:
    """Labels, an exported batch or a store, as it is."""
    path, _ = parse_spec(spec)
    return Store(path).as_set() if is_store(path) else read_labels(spec)


def open_crops(spec: str, kind: FeatureKind = "paper") -> Crops:
    """For a store, the crops of all that it has seen, not only of the frames that it kept."""
    path, _ = parse_spec(spec)
    if not is_store(path):
        return crops_of(Screened(open_set(spec)).labelled, kind)
    if kind != "paper":
        raise PerceptionError(
            f"{path}: a store keeps only the paper's features; select a batch first"
        )
    with closing(Store(path)) as store:
        crops = replace(seen_crops([store]), name=spec)
    if not crops.by_class:
        raise PerceptionError(f"{path}: the store has seen no objects")
    return crops


def open_guides(
    store: Path, labelled: Sequence[str], reference: str | None, class_map: ClassMap
) -> tuple[Crops | None, Crops | None]:
    """The labelled set and the reference of an OSS-guided selection, in the store's class names."""
    if not (labelled or reference):
        return None, None
    with closing(Store(store)) as opened:
        detected = Crops.empty(str(store), opened.class_names())

    def joined(specs: Sequence[str]) -> Crops:
        parts, _ = in_one_vocabulary([open_crops(spec) for spec in specs], detected, class_map)
        return Crops.concatenate(parts, specs[0]) if len(parts) > 1 else parts[0]

    return joined(labelled) if labelled else None, joined([reference]) if reference else None


class Screened:
    """A set with its boxes inside their images, and a note of all that was left out of it."""

    def __init__(self, labelled: LabelledSet) -> None:
        if not labelled.frames:
            raise PerceptionError(f"{labelled.name}: the set is empty")
        self.labelled = labelled
        self.notes: list[str] = []
        self._clip_boxes()

    def note(self, text: str) -> None:
        self.notes.append(text)
        _log.warning("%s: %s", self.labelled.name, text)

    def leave_out(self, unwanted: Callable[[LabelledFrame], object], which: str) -> "Screened":
        frames = [frame for frame in self.labelled.frames if not unwanted(frame)]
        if not frames:
            raise PerceptionError(f"{self.labelled.name}: it has only frames {which}")
        if dropped := len(self.labelled.frames) - len(frames):
            self.note(f"left out {dropped} of {len(self.labelled.frames)} frames {which}")
        self.labelled = self.labelled.with_frames(frames)
        return self

    def as_ground_truth(self, trust_prelabels: bool) -> "Screened":
        return self.leave_out(
            lambda frame: not (frame.reviewed or trust_prelabels),
            "whose boxes are still our unreviewed pre-labels (--trust-prelabels takes them)",
        )

    def with_images(self) -> "Screened":
        return self.leave_out(lambda frame: frame.image is None, "whose images are missing")

    def for_training(self, use_random_share: bool) -> "Screened":
        return self.with_images().leave_out(
            lambda frame: not use_random_share and frame.provenance and frame.provenance.is_random,
            "of a batch's random share, which is held out for fit (--use-random-share takes them)",
        )

    def for_measuring(self, model: Description | None) -> "Screened":
        self.leave_out(
            lambda frame: frame.provenance and not frame.provenance.is_random,
            "that were picked for their uncertainty, which would void the promise",
        )
        trained = set(model.trained_frame_digests if model else ())
        return self.leave_out(
            lambda frame: trained and frame.image and frame.image_digest() in trained,
            "that the model was trained on, which would void the promise",
        )

    def _clip_boxes(self) -> None:
        frames, outside, first = [], 0, ""
        for frame in self.labelled.frames:
            clipped = frame.xyxy if frame.size is None else boxes.clip(frame.xyxy, frame.size)
            inside = boxes.areas(clipped) > 0
            if not inside.all():
                outside, first = outside + count(~inside), first or frame.name
            labels = tuple(label for label, ok in zip(frame.labels, inside, strict=True) if ok)
            frames.append(replace(frame, xyxy=clipped[inside], labels=labels))
        total = sum(len(frame.labels) for frame in self.labelled.frames)
        what = f"{outside} of {total} boxes that are empty or outside their image, first in {first}"
        if outside > max(_MAX_SHARE_OUTSIDE * total, 1) or outside == total > 0:
            raise PerceptionError(
                f"{self.labelled.name}: {what}; check the labels' units and sizes"
            )
        if outside:
            self.note(f"left out {what}")
        self.labelled = self.labelled.with_frames(frames)
