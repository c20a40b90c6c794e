"""The one type that flows from the detector to everything after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oss_perception.arrays import Bools, Floats, Ints, Size

DEFAULT_MIN_SCORE = 0.3

# Each parallel array's element type and its values a box. "classes" is one for each class.
COLUMNS: dict[str, tuple[type, int | str]] = {
    "xyxy": (np.float32, 4),
    "class_id": (np.int32, 1),
    "score": (np.float32, 1),
    "logits": (np.float32, "classes"),
    "entropy": (np.float32, 1),
    "sigma": (np.float32, 4),
    "expected_iou": (np.float32, 1),
    "support": (np.float32, 1),
    "scatter": (np.float32, 1),
    "epistemic_class": (np.float32, "classes"),
    "epistemic_box": (np.float32, 4),
    "calibrated_sigma": (np.float32, 4),
    "risk": (np.float32, 1),
    "kept": (np.bool_, 1),
}


def row_shape(column: str, classes: int) -> tuple[int, ...]:
    width = COLUMNS[column][1]
    return () if width == 1 else (width if isinstance(width, int) else classes,)


@dataclass(frozen=True, eq=False)
class Detections:
    """N boxes as parallel arrays, indexed together: `detections[detections.score > 0.5]`.

    Lengths are pixels of the original frame. Edges come as left, top, right, bottom. An array is
    None where the detector doesn't give it, and the last three are None until a policy adds them.

    Attributes:
        xyxy: (N, 4) edges.
        class_id: (N,) indices into `class_names`.
        score: (N,) the detector's own confidence.
        source: The model's fingerprint, or the name given to another detector.
        frame_size: The frame's height and width.
        min_score: The score under which the detector left boxes out.
        logits: (N, classes) of the box's own anchor.
        entropy: (N,) in bits, over the softmax of `logits`.
        sigma: (N, 4) aleatoric standard deviation of each edge, as the network gave it.
        expected_iou: (N,) the IoU with a real object that the network expects.
        support: (N,) summed scores of the candidates that NMS merged into the box.
        scatter: (N,) how far those candidates disagree with it: their mean 1 - IoU.
        epistemic_class: (N, classes) standard deviation of each score under MC dropout.
        epistemic_box: (N, 4) standard deviation of each edge under MC dropout.
        calibrated_sigma: (N, 4) covers 68.3% of the edges of correct boxes.
        risk: (N,) the estimated probability that the box is false.
        kept: (N,) whether the box may go on to planning.
    """

    xyxy: Floats
    class_id: Ints
    score: Floats
    class_names: tuple[str, ...]
    source: str = ""
    frame_size: Size | None = None
    min_score: float = 0.0
    logits: Floats | None = None
    entropy: Floats | None = None
    sigma: Floats | None = None
    expected_iou: Floats | None = None
    support: Floats | None = None
    scatter: Floats | None = None
    epistemic_class: Floats | None = None
    epistemic_box: Floats | None = None
    calibrated_sigma: Floats | None = None
    risk: Floats | None = None
    kept: Bools | None = None

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Bools | Ints | slice | int) -> "Detections":
        rows = [index] if isinstance(index, int | np.integer) else index
        return self.with_columns({name: array[rows] for name, array in self.columns().items()})

    def columns(self) -> dict[str, Any]:
        """The arrays that are present, by name."""
        return {name: array for name in COLUMNS if (array := getattr(self, name)) is not None}

    def with_columns(self, columns: dict[str, Any]) -> "Detections":
        return replace(self, **columns)

    @property
    def labels(self) -> list[str]:
        return [self.class_names[index] for index in self.class_id.tolist()]

    @property
    def is_kept(self) -> Bools:
        """`kept`, or all true where no policy has judged the boxes."""
        return np.ones(len(self), bool) if self.kept is None else self.kept

    @property
    def trust(self) -> Floats:
        """1 - risk, or the score where no policy has judged the boxes."""
        return self.score if self.risk is None else 1 - self.risk

    @property
    def best_sigma(self) -> Floats | None:
        return self.sigma if self.calibrated_sigma is None else self.calibrated_sigma

    def reaches(self, min_score: float) -> Bools:
        """Which boxes score at least this. One whose score is not a number is never cut by it."""
        return ~(self.score < np.float32(min_score))

    def above(self, min_score: float) -> "Detections":
        return self[self.reaches(min_score)]

    @classmethod
    def empty(cls, source: str) -> "Detections":
        """No boxes, from a detector that gives boxes and scores alone."""
        return cls(
            np.empty((0, 4), np.float32), np.empty(0, np.int32), np.empty(0, np.float32), (), source
        )

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        """Pool the boxes of several frames of one detector."""
        first = parts[0]
        pooled = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in first.columns()
        }
        return first.with_columns(pooled | {"frame_size": None})
