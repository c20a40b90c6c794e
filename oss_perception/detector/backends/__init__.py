"""What runs the graph."""

import logging
from typing import Literal, Protocol, get_args

from oss_perception.arrays import Floats, Image
from oss_perception.detector.backends.engine import why_tensorrt_cannot_run
from oss_perception.detector.backends.onnx_runtime import OnnxRuntimeBackend
from oss_perception.detector.backends.tensorrt import TensorRtBackend
from oss_perception.detector.model import Model
from oss_perception.errors import PerceptionError

_log = logging.getLogger(__name__)

BackendName = Literal["auto", "tensorrt", "onnxruntime"]


class Backend(Protocol):
    name: str
    # The input buffer, (height, width, 3). Frames are written straight into it.
    canvas: Image

    def run(self) -> Floats:
        """The candidates for what is on the canvas, valid until the next call."""


def choose_backend(requested: str) -> tuple[str, str]:
    """The back end that would run, and why."""
    if requested not in get_args(BackendName):
        choices = ", ".join(get_args(BackendName))
        raise PerceptionError(f"unknown back end {requested!r}; choose one of {choices}")
    if requested == "onnxruntime":
        return requested, "it was asked for"
    obstacle = why_tensorrt_cannot_run()
    if obstacle is None:
        return "tensorrt", "TensorRT and a GPU are present"
    if requested == "tensorrt":
        raise PerceptionError(f"the tensorrt back end can't run: {obstacle}")
    return "onnxruntime", obstacle


def open_backend(model: Model, requested: str, threads: int) -> Backend:
    name, reason = choose_backend(requested)
    _log.info("Back end: %s, because %s", name, reason)
    if name == "tensorrt":
        return TensorRtBackend(model)
    return OnnxRuntimeBackend(model, threads)
