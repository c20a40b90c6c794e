"""Building TensorRT engines and caching them, for TensorRT 8.6, 10, 11 and TensorRT-RTX."""

import logging
import os
import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from oss_perception.detector.backends import cuda
from oss_perception.detector.backends.onnx_runtime import folded_graph
from oss_perception.detector.model import Model
from oss_perception.errors import PerceptionError
from oss_perception.files import staged_file

_log = logging.getLogger(__name__)

_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
# Precision belongs to the graph, as TensorRT 11 demands, and the graph is float.
_PRECISION = "fp32"


def tensorrt() -> Any:
    installed = next((name for name in _MODULES if find_spec(name)), None)
    if installed is None:
        raise PerceptionError("TensorRT is not installed")
    try:
        return import_module(installed)
    except ImportError as error:
        raise PerceptionError(f"TensorRT does not load ({error})") from error


def why_tensorrt_cannot_run() -> str | None:
    if not any(find_spec(name) for name in _MODULES):
        return "TensorRT is not installed"
    try:
        # The GPU is asked first, since loading TensorRT for nothing would cost 100 MB.
        cuda.gpu_name()
        tensorrt()
    except ImportError:
        return "cuda-python 12.6 or later is not installed"
    except (PerceptionError, RuntimeError) as error:
        return f"no GPU is usable with TensorRT ({error})"
    return None


@cache
def tensorrt_logger() -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return tensorrt().Logger(tensorrt().Logger.ERROR)


def build_engine(model: Model, compute_capability: str | None = None) -> bytes:
    """Build for the GPU present or, with TensorRT-RTX and no GPU, for one such as `SM89`."""
    trt = tensorrt()
    if compute_capability and not hasattr(
        getattr(trt, "ComputeCapability", None), compute_capability
    ):
        raise PerceptionError(
            f"this TensorRT can't build for {compute_capability}: "
            "that takes TensorRT-RTX and one of its targets, such as SM89"
        )
    builder = trt.Builder(tensorrt_logger())
    flags = trt.NetworkDefinitionCreationFlag
    # 8.6 has no strong typing and needs an explicit batch, a flag that 11 has dropped.
    flag = flags.STRONGLY_TYPED if hasattr(flags, "STRONGLY_TYPED") else flags.EXPLICIT_BATCH
    network = builder.create_network(1 << int(flag))
    parser = trt.OnnxParser(network, tensorrt_logger())
    # Older TensorRT wants a convolution's weights as constants, not as the result of a cast.
    if not parser.parse(folded_graph(model)):
        raise PerceptionError(f"{model.graph}: TensorRT can't parse it: {parser.get_error(0)}")
    config = builder.create_builder_config()
    if compute_capability:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, compute_capability), 0)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise PerceptionError(f"{model.graph}: TensorRT could not build an engine from it")
    return bytes(engine)


def engine_path(model: Model, gpu: str) -> Path:
    """An engine is valid for one model, TensorRT version, GPU and precision."""
    trt = tensorrt()
    key = "-".join([model.fingerprint, trt.__name__, trt.__version__, gpu, _PRECISION])
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_home / "oss_perception" / (re.sub(r"[^\w.-]+", "_", key) + ".engine")


def cached_engine(model: Model, compute_capability: str | None = None) -> Path:
    path = engine_path(model, compute_capability or cuda.gpu_name())
    if not path.exists():
        _log.warning("Building a TensorRT engine, which can take minutes: %s", path)
        with staged_file(path) as staged:
            staged.write_bytes(build_engine(model, compute_capability))
    return path
