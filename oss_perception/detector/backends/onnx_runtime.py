"""ONNX Runtime on the CPU."""

import tempfile

import numpy as np
import onnxruntime

from oss_perception.arrays import Floats
from oss_perception.detector.candidates import INPUT_NAME
from oss_perception.detector.model import Model

_PROVIDERS = ["CPUExecutionProvider"]


def folded_graph(model: Model) -> bytes:
    """The graph with its constants and batch norms folded, still in standard operators."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = file.name
        onnxruntime.InferenceSession(model.graph, options, providers=_PROVIDERS)
        return file.read()


class OnnxRuntimeBackend:
    name = "onnxruntime"

    def __init__(self, model: Model, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle workers would otherwise spin between frames, on cores that other nodes need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model.graph, options, providers=_PROVIDERS)
        self.canvas = np.empty((*model.description.architecture.input_size, 3), np.uint8)

    def run(self) -> Floats:
        candidates: Floats = self._session.run(None, {INPUT_NAME: self.canvas[None]})[0][0]
        return candidates
