"""A detector's boxes for labelled frames: from their images, a file or a recording."""

from collections.abc import Sequence
from pathlib import Path

from oss_perception.detections import Detections
from oss_perception.detector.core import Detector
from oss_perception.errors import PerceptionError
from oss_perception.filtering.matching import Evidence, match
from oss_perception.filtering.policy import Budget
from oss_perception.io.recordings import Recording
from oss_perception.io.results import FrameMatcher, read_results
from oss_perception.jobs.sets import Screened
from oss_perception.parallel import in_order
from oss_perception.progress import tracked
from oss_perception.vocabulary import ClassMap


def detect_in_set(screened: Screened, detector: Detector) -> list[Detections]:
    """Works on several frames at once, which suits a detector with one thread."""
    frames = screened.with_images().labelled.frames
    found = in_order(lambda frame: detector(frame.read()), frames)
    return list(tracked(found, len(frames), "Detecting"))


def _covered(screened: Screened, found: dict[int, Detections], missing: str) -> list[Detections]:
    covered = {screened.labelled.frames[index] for index in found}
    screened.leave_out(lambda frame: frame not in covered, missing)
    return [found[index] for index in sorted(found)]


def detections_from_file(screened: Screened, path: Path, source: str) -> list[Detections]:
    if screened.labelled.format == "YOLO":
        # Its boxes are shares of the image, which only the image turns into pixels.
        screened.with_images()
    found = read_results(path, screened.labelled, source)
    return _covered(screened, found, f"that {path.name} does not cover")


def detect_in_recording(
    screened: Screened, recording: Recording, detector: Detector
) -> list[Detections]:
    """Frames find their labels by file name, or else by time stamp."""
    frames, found = screened.labelled.frames, dict[int, Detections]()
    matcher, gaps = FrameMatcher(frames), dict[int, int]()
    for frame in tracked(recording, recording.expected_frames, "Detecting"):
        if (index := matcher.find(frame.name, frame.stamp_ns)) is None:
            continue
        labelled, size = frames[index], frame.image.shape[:2]
        if labelled.size != size and (labelled.size or screened.labelled.format == "YOLO"):
            raise PerceptionError(
                f"{frame.name} has the size {size}, but its labels {labelled.size}"
            )
        gap = abs((labelled.stamp_ns or 0) - frame.stamp_ns)
        if gap < gaps.get(index, gap + 1):
            found[index], gaps[index] = detector(frame.image), gap
    return _covered(
        screened, found, f"that match no frame of {recording.name} by name or time stamp"
    )


def gather_evidence(
    screened: Screened,
    found: Sequence[Detections],
    budget: Budget | None,
    class_map: ClassMap,
    ious: Sequence[float],
) -> Evidence:
    budget = budget or Budget(kind="keep_correct", share=0.5)
    evidence = match(
        screened.labelled,
        found,
        iou=budget.iou,
        min_score=budget.min_score,
        class_map=class_map,
        ious=ious,
    )
    for names, side, other in (
        (evidence.vocabulary.unmatched_labelled, "labels'", "detector"),
        (evidence.vocabulary.unmatched_detected, "detector's", "labels"),
    ):
        if names:
            screened.note(
                f"the {side} classes {', '.join(names)} match none of the {other}, so they count "
                "neither way (--class-map joins classes)"
            )
    return evidence
