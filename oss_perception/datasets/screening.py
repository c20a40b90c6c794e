"""Leaving out the frames that would spoil a job."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Literal

from oss_perception.core import boxes
from oss_perception.core.arrays import count
from oss_perception.core.class_names import merge_class_names
from oss_perception.datasets.appearance import Appearances, Trace
from oss_perception.datasets.neighbours import near_by_pixels, near_by_place
from oss_perception.detector.model import Description
from oss_perception.errors import PerceptionError
from oss_perception.filtering.fit_summary import FitSummary
from oss_perception.io.labelled import LabelledFrame, LabelledSet
from oss_perception.io.provenance import UNRESERVED_WEAKNESS

_log = logging.getLogger(__name__)

# Where several sets are joined, this attribute of a frame names its own.
SET_ATTRIBUTE = "set"
# More boxes than this outside their images mean wrong units or wrong images, not slips of the hand.
_MAX_SHARE_OUTSIDE = 0.05
_MORE_DRIVING = "mine more driving and select again"
_SPLIT_BY_DRIVE = "split a set by drive, not by frame"


def _as_far_as_needed(frame: LabelledFrame, trace: Trace) -> Trace:
    """A store has kept its reserved driving apart. Only a date can tell of another store's picks.

    Leaving out its frames by their looks would shun slow driving, where the people are.
    """
    if not frame.provenance or frame.provenance.role == "random":
        return trace
    return Trace("", trace.place if trace.place and trace.place.kind == "date" else None)


class NoFramesLeft(PerceptionError):
    """Screening would leave a set with no frame."""


class Screened:
    """A set with its boxes inside their images, from which frames are left out step by step.

    Each step changes this object and returns it. One that would leave no frame raises instead.

    Attributes:
        labelled: The frames that remain.
        notes: All that was left out, in words.
        appearances: What the frames look like, as far as they have been read.
        classes_by_set: For joined sets, the classes that each one labels, by its name.
    """

    def __init__(self, labelled: LabelledSet) -> None:
        if not labelled.frames:
            raise PerceptionError(f"{labelled.name}: the set is empty")
        self.labelled = labelled
        self.notes = list(labelled.notes)
        self.appearances = Appearances()
        self.classes_by_set: dict[str, tuple[str, ...]] = {}
        self._clip_boxes()

    @classmethod
    def joined(cls, parts: Sequence["Screened"]) -> "Screened":
        """Several sets as one, with their frames in order and a `set` attribute for each."""
        if len(parts) == 1:
            return parts[0]
        names = [part.labelled.short_name for part in parts]
        if len(set(names)) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        frames = [
            replace(frame, attributes={**frame.attributes, SET_ATTRIBUTE: name})
            for name, part in zip(names, parts, strict=True)
            for frame in part.labelled.frames
        ]
        classes = merge_class_names(name for part in parts for name in part.labelled.class_names)
        whole = cls(LabelledSet(" + ".join(names), classes, frames))
        for name, part in zip(names, parts, strict=True):
            whole.notes += [f"in {name}: {note}" for note in part.notes]
            whole.classes_by_set[name] = part.labelled.class_names
        return whole

    def note(self, text: str) -> None:
        """Warn of something now, and keep it for the report."""
        self.notes.append(text)
        _log.warning("%s: %s", self.labelled.name, text)

    def leave_out(self, unwanted: Callable[[LabelledFrame], object], which: str) -> "Screened":
        """Drop the frames for which `unwanted` is true. `which` follows the word "frames"."""
        frames = [frame for frame in self.labelled.frames if not unwanted(frame)]
        if not frames:
            raise NoFramesLeft(f"{self.labelled.name}: it has only frames {which}")
        dropped = len(self.labelled.frames) - len(frames)
        if dropped:
            self.note(f"left out {dropped} of {len(self.labelled.frames)} frames {which}")
        self.labelled = self.labelled.with_frames(frames)
        return self

    def as_ground_truth(self, trust_prelabels: bool) -> "Screened":
        """Only frames whose labels a person has confirmed, unless `trust_prelabels`."""
        return self.leave_out(
            lambda frame: not (frame.reviewed or trust_prelabels),
            "whose boxes are still our unreviewed pre-labels (--trust-prelabels takes them)",
        )

    def with_images(self) -> "Screened":
        """Only frames whose image was found."""
        return self.leave_out(lambda frame: frame.image is None, "whose images are missing")

    def for_training(self, use_random_share: bool) -> "Screened":
        """Only frames that no batch holds out as evidence, unless `use_random_share`."""
        self.with_images()
        if use_random_share:
            return self
        return self.leave_out(
            lambda frame: frame.provenance and not frame.provenance.may_train,
            "of a batch's random share, or near it, which is held out for fit and evaluate "
            "(--use-random-share takes them)",
        )

    def for_measuring(self, job: Literal["fit", "evaluate"]) -> "Screened":
        """Of a batch's frames, only those that were drawn at random for this job."""
        if job == "evaluate":
            self.leave_out(
                lambda frame: frame.provenance and frame.provenance.role == "evidence",
                "that were drawn for one class's promise, which would flatter its recall",
            )
        self.leave_out(
            lambda frame: frame.provenance and frame.provenance.role in ("picked", "reserved"),
            "that were picked for what they show, which would void the promise "
            f"(for more random ones, {_MORE_DRIVING})",
        )

        def is_for_the_other_job(frame: LabelledFrame) -> bool:
            origin = frame.provenance
            return bool(origin and origin.role == ("test" if job == "fit" else "fit"))

        other = "evaluate" if job == "fit" else "fit"
        self.leave_out(
            is_for_the_other_job, f"that are reserved for {other} (for others, {_MORE_DRIVING})"
        )
        roles = [frame.provenance.role for frame in self.labelled.frames if frame.provenance]
        if "random" in roles:
            self.note(f"{roles.count('random')} frames {UNRESERVED_WEAKNESS}")
        return self

    def without_trained(self, model: Description) -> "Screened":
        """Only frames that the model has not seen, in any name or format, nor their neighbours."""
        records = model.trained_frame_digests
        trained = self.appearances.trained_on(self.labelled.frames, records)
        # The random share of release 0.1.0 stays usable, and comes with a warning of just this.
        near = {
            frame
            for frame in self._neighbours(records, trained)
            if not (frame.provenance and frame.provenance.role == "random")
        }
        return self._without(
            trained, near, "the model was trained on", "which would void the promise"
        )

    def without_fitted(self, summary: FitSummary) -> "Screened":
        """Only frames that a policy was not fitted on, nor their neighbours."""
        frames = self.labelled.frames
        fitted = self.appearances.among(frames, summary.frame_ids)
        # All that a policy of format version 1 knows is a digest of all its frames' names.
        if not summary.frame_ids and summary.frames_digest == self.labelled.frames_digest():
            fitted = set(frames)
        near = self._neighbours(summary.frame_ids, fitted)
        return self._without(
            fitted, near, "the policy was fitted on", "which are no test of its promise"
        )

    def _without(
        self, seen: set[LabelledFrame], near: set[LabelledFrame], by_whom: str, harm: str
    ) -> "Screened":
        beside = (
            f"that look like or were taken within seconds of those that {by_whom}, {harm} "
            f"({_SPLIT_BY_DRIVE})"
        )
        if near and len(seen | near) == len(self.labelled.frames):
            raise NoFramesLeft(f"{self.labelled.name}: it has only frames {beside}")
        self.leave_out(seen.__contains__, f"that {by_whom}, {harm}")
        return self.leave_out(near.__contains__, beside)

    def _neighbours(self, records: Sequence[str], copies: set[LabelledFrame]) -> set[LabelledFrame]:
        """The frames, other than `copies`, that lie next to those of which these are records."""
        if not records:
            return set()
        frames = self.labelled.frames
        traces = {
            frame: _as_far_as_needed(frame, trace)
            for frame, trace in zip(frames, self.appearances.traces(frames), strict=True)
            if frame not in copies
        }
        own = list(traces.values())
        seen = list(map(Trace.from_record, records))
        return set(compress(traces, near_by_pixels(own, seen) | near_by_place(own, seen)))

    def _clip_boxes(self) -> None:
        frames = []
        outside = 0
        first = ""
        for frame in self.labelled.frames:
            clipped = frame.xyxy if frame.size is None else boxes.clip(frame.xyxy, frame.size)
            inside = boxes.areas(clipped) > 0
            frames.append(replace(frame, xyxy=clipped))
            if not inside.all():
                frames[-1] = frames[-1].select(inside)
                outside += count(~inside)
                first = first or frame.name
        total = sum(len(frame.labels) for frame in self.labelled.frames)
        what = f"{outside} of {total} boxes that are empty or outside their image, first in {first}"
        if outside > max(_MAX_SHARE_OUTSIDE * total, 1) or outside == total > 0:
            raise PerceptionError(
                f"{self.labelled.name}: {what}; check the labels' units and sizes"
            )
        if outside:
            self.note(f"left out {what}")
        self.labelled = self.labelled.with_frames(frames)
