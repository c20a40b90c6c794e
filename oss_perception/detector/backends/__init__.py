"""What runs the graph, and how it is chosen."""

import logging
import time
from functools import partial
from importlib.util import find_spec
from typing import Literal, get_args

from oss_perception.core.arrays import Size
from oss_perception.detector.backends.backend import Backend
from oss_perception.detector.backends.engine import require_gpu, why_tensorrt_is_absent
from oss_perception.detector.model import Model
from oss_perception.errors import DeviceError, PerceptionError

_log = logging.getLogger(__name__)

BackendName = Literal["auto", "tensorrt", "tensorrt-fp32", "openvino", "onnxruntime"]
# A GPU may still be waking at boot, or another process may be about to free its memory.
_RETRY_SECONDS = (1.0, 2.0)


def _why_no_int8(model: Model) -> str | None:
    if not model.int8_graph:
        return "the model has no INT8 graph (`oss-perception quantize` adds one)"
    return None if find_spec("openvino") else "OpenVINO is not installed"


def cpu_backends(model: Model) -> list[BackendName]:
    """A back end for each precision that `model` has and this machine can run, quickest first."""
    return ["onnxruntime"] if _why_no_int8(model) else ["openvino", "onnxruntime"]


def choose_backend(requested: str, model: Model | None = None) -> tuple[str, str]:
    """The back end that would be tried for `model`, or for the starter, and why."""
    model = model or Model.open()
    if requested not in get_args(BackendName):
        choices = ", ".join(get_args(BackendName))
        raise PerceptionError(f"unknown back end {requested!r}; choose one of {choices}")
    if requested == "auto":
        no_gpu = why_tensorrt_is_absent()
        if not no_gpu:
            return "tensorrt", "TensorRT and NVIDIA's driver are present"
        if no_int8 := _why_no_int8(model):
            return "onnxruntime", f"{no_gpu}, and {no_int8}"
        return "openvino", no_gpu
    obstacle = None
    if requested == "openvino":
        obstacle = _why_no_int8(model)
    elif requested.startswith("tensorrt"):
        obstacle = why_tensorrt_is_absent()
    if obstacle:
        raise PerceptionError(f"the {requested} back end can't run: {obstacle}")
    return requested, "it was asked for"


def open_backend(
    model: Model, requested: str, threads: int, cameras: int, input_size: Size
) -> Backend:
    """A back end that has passed the start-up check at `input_size`.

    Args:
        model: The model to run.
        requested: One of `BackendName`. Only `auto` ever falls from the GPU to the CPU.
        threads: CPU threads for each frame. With 0 it takes one for each core.
        cameras: How many frames TensorRT takes as one batch.
        input_size: The height and width to compile the graph for first.
    """
    name, reason = choose_backend(requested, model)
    # A job such as `fit` names its back ends itself, and the user has asked for nothing.
    _log.info("Back end: %s%s", name, f", because {reason}" if requested == "auto" else "")
    if not name.startswith("tensorrt"):
        return _on_cpu(model, name, threads, input_size)
    on_gpu = partial(_on_gpu, model, name, model.description.batch_for(cameras), input_size)
    if requested != "auto":
        return on_gpu()
    for pause in (0, *_RETRY_SECONDS):
        time.sleep(pause)
        try:
            return on_gpu()
        except DeviceError as error:
            cause = str(error)
            _log.info("TensorRT failed: %s", cause)
    backend = _on_cpu(model, cpu_backends(model)[0], threads, input_size)
    backend.warning = f"running on the CPU, because TensorRT failed: {cause}"
    _log.warning("%s", backend.warning)
    return backend


# Each runtime is imported only where it is used: they are slow to load, and large.
def _on_cpu(model: Model, name: str, threads: int, input_size: Size) -> Backend:
    if name == "openvino":
        from oss_perception.detector.backends.open_vino import OpenVinoRunner

        backend = Backend(model, "openvino-int8", "int8", partial(OpenVinoRunner, model, threads))
    else:
        from oss_perception.detector.backends.onnx_runtime import OnnxRuntimeRunner

        fitting = model.description.architecture.fitting
        compile_for = partial(OnnxRuntimeRunner, model.graph, threads, fitting=fitting)
        backend = Backend(model, name, "fp32", compile_for)
    backend.runner(input_size)
    return backend


def _on_gpu(model: Model, name: str, cameras: int, input_size: Size) -> Backend:
    from oss_perception.detector.backends.tensorrt import TensorRtRunner

    def checked(precision: str) -> Backend:
        compile_for = partial(TensorRtRunner, model, cameras, precision == "fp16")
        backend = Backend(
            model, f"tensorrt-{precision}", precision, compile_for, cameras, DeviceError
        )
        backend.runner(input_size)
        return backend

    require_gpu()
    if name == "tensorrt":
        try:
            return checked("fp16")
        except DeviceError as error:
            _log.warning("Using FP32, because %s", error)
    return checked("fp32")
