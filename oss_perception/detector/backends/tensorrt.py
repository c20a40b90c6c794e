"""TensorRT on one CUDA stream, with pinned buffers that are allocated once."""

from typing import Any

import numpy as np

from oss_perception.arrays import Floats, Image
from oss_perception.detector.backends import cuda
from oss_perception.detector.backends.engine import cached_engine, tensorrt, tensorrt_logger
from oss_perception.detector.candidates import INPUT_NAME, OUTPUT_NAME
from oss_perception.detector.model import Model
from oss_perception.errors import FrameError, PerceptionError


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, model: Model) -> None:
        self._runtime = tensorrt().Runtime(tensorrt_logger())
        path = cached_engine(model)
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None:
            path.unlink()
            self._engine = self._runtime.deserialize_cuda_engine(cached_engine(model).read_bytes())
        self._context: Any = self._engine.create_execution_context() if self._engine else None
        if self._context is None:
            raise PerceptionError(f"{path}: TensorRT can't load this engine; is GPU memory full?")
        self._stream = cuda.Stream()
        self._input = cuda.Buffer(tuple(self._engine.get_tensor_shape(INPUT_NAME)), np.uint8)
        self._output = cuda.Buffer(tuple(self._engine.get_tensor_shape(OUTPUT_NAME)), np.float32)
        self._context.set_tensor_address(INPUT_NAME, self._input.device_address)
        self._context.set_tensor_address(OUTPUT_NAME, self._output.device_address)
        self.canvas: Image = self._input.host[0]

    def run(self) -> Floats:
        self._input.upload(self._stream)
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise FrameError("TensorRT could not run the engine")
        self._output.download(self._stream)
        self._stream.wait()
        candidates: Floats = self._output.host[0]
        return candidates
