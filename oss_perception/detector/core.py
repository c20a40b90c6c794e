"""The detector that the nodes, the commands and the Python API share."""

import threading
from pathlib import Path

import numpy as np

from oss_perception.arrays import Floats, Image, Size
from oss_perception.detections import DEFAULT_MIN_SCORE, Detections
from oss_perception.detector.backends import Backend, open_backend
from oss_perception.detector.candidates import to_detections
from oss_perception.detector.letterbox import letterbox
from oss_perception.detector.model import Model
from oss_perception.detector.self_check import verify
from oss_perception.errors import FrameError, PerceptionError


class Detector:
    """Finds objects in a frame, each with its entropy and a sigma for every edge."""

    def __init__(self, model: Model, backend: Backend, min_score: float) -> None:
        if not 0 <= min_score <= 1:
            raise PerceptionError(f"the minimum score must be from 0 to 1, not {min_score}")
        self.model, self.backend, self.min_score = model, backend, min_score
        # The back end has one set of buffers.
        self._lock = threading.Lock()
        verify(model, backend.name, lambda frame: self._candidates(frame)[0])

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        backend: str = "auto",
        min_score: float = DEFAULT_MIN_SCORE,
        threads: int = 0,
    ) -> "Detector":
        """Load a model folder, or the starter, and check the back end against the float model.

        Args:
            model: A folder that `train` wrote.
            backend: `tensorrt`, `onnxruntime`, or `auto` for TensorRT wherever it can run.
            min_score: Boxes under this score are left out.
            threads: CPU threads for ONNX Runtime. With 0 it takes one for each core.
        """
        opened = Model.open(model)
        return cls(opened, open_backend(opened, backend, threads), min_score)

    @property
    def input_size(self) -> Size:
        """The (height, width) into which every frame is fitted."""
        return self.model.description.architecture.input_size

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.description.class_names

    def __call__(self, frame: Image) -> Detections:
        """Detect in a (height, width, 3) BGR frame of uint8. The strongest box comes first."""
        shape, dtype = getattr(frame, "shape", ()), getattr(frame, "dtype", type(frame).__name__)
        if shape[2:] != (3,) or dtype != np.uint8 or 0 in shape:
            raise FrameError(
                f"expected a (height, width, 3) frame of uint8, got {shape} of {dtype}"
            )
        with self._lock:
            rows, scale = self._candidates(frame)
            size = (frame.shape[0], frame.shape[1])
            return to_detections(rows, self.model.description, scale, size, self.min_score)

    def _candidates(self, frame: Image) -> tuple[Floats, Floats]:
        scale = letterbox(frame, self.backend.canvas)
        return self.backend.run(), scale
