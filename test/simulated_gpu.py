"""CUDA and TensorRT in host memory, with ONNX Runtime in the place of the engines."""

import ctypes
import enum
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnxruntime

STREAM = 7
# The network flags of each release, and the ones that a network must be created with.
RELEASES = {
    "8.6.2": ({"EXPLICIT_BATCH": 0, "EXPLICIT_PRECISION": 1}, 1),
    "10.3.0": ({"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}, 2),
    "11.0.0": ({"STRONGLY_TYPED": 0}, 1),
}


class Cuda:
    """Work is queued, and happens only on a synchronise. Calls are counted."""

    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)
    cudaStreamDestroy = cudaFreeHost = cudaFree = staticmethod(lambda _: (0,))
    cudaGraphDestroy = cudaGraphExecDestroy = staticmethod(lambda _: (0,))

    def __init__(self):
        self.memory, self.queue = {"host": {}, "device": {}}, []
        self.captured, self.calls = None, Counter()

    def holds(self, side, address, size):
        blocks = self.memory[side].items()
        return any(0 <= address - start <= len(block) - size for start, block in blocks)

    def submit(self, name, work, stream):
        assert stream == STREAM
        self.calls[name] += 1
        (self.queue if self.captured is None else self.captured).append(work)
        return (0,)

    def allocate(self, side, size):
        assert self.captured is None
        self.calls["allocate"] += 1
        block = ctypes.create_string_buffer(size)
        self.memory[side][ctypes.addressof(block)] = block
        return 0, ctypes.addressof(block)

    def cudaMallocHost(self, size):
        return self.allocate("host", size)

    def cudaMalloc(self, size):
        return self.allocate("device", size)

    def cudaStreamCreate(self):
        return 0, STREAM

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        to, origin = ("device", "host") if kind == "up" else ("host", "device")
        assert self.holds(to, target, size) and self.holds(origin, source, size)
        return self.submit("copy", lambda: ctypes.memmove(target, source, size), stream)

    def cudaStreamBeginCapture(self, stream, mode):
        self.captured = []
        return (0,)

    def cudaStreamEndCapture(self, stream):
        graph, self.captured = self.captured, None
        return 0, graph

    def cudaGraphInstantiate(self, graph, flags):
        return 0, tuple(graph)

    def cudaGraphLaunch(self, graph, stream):
        return self.submit("launch", lambda: [work() for work in graph], stream)

    def cudaStreamSynchronize(self, stream):
        assert self.captured is None
        while self.queue:
            self.queue.pop(0)()
        return (0,)


class Engine:
    def __init__(self, cuda, graph):
        self.cuda, self.session = cuda, onnxruntime.InferenceSession(graph)
        self.addresses, self.has_run = {}, False
        self.input, self.output = *self.session.get_inputs(), *self.session.get_outputs()

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return (self.input if name == self.input.name else self.output).shape

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def view(self, tensor):
        dtype = np.dtype(np.uint8 if "uint8" in tensor.type else np.float32)
        address, size = self.addresses[tensor.name], int(np.prod(tensor.shape)) * dtype.itemsize
        assert address % 16 == 0 and self.cuda.holds("device", address, size)
        memory = (ctypes.c_byte * size).from_address(address)
        return np.frombuffer(memory, dtype).reshape(tensor.shape)

    def execute_async_v3(self, stream):
        assert self.has_run or self.cuda.captured is None
        source, target, self.has_run = self.view(self.input), self.view(self.output), True

        def work():
            target[:] = self.session.run(None, {self.input.name: source})[0]

        return self.cuda.submit("execute", work, stream)


def tensorrt_module(cuda, version):
    flags, needed = RELEASES[version]
    is_weakly_typed = "STRONGLY_TYPED" not in flags

    def build(network, config):
        needs_flag = is_weakly_typed and b".fp16" in network["graph"]
        fits = network["flags"] == needed and ("FP16" in config.flags) == needs_flag
        return network["graph"] if fits else None

    def new_config():
        chosen = set()
        return SimpleNamespace(flags=chosen, set_flag=chosen.add)

    builder = SimpleNamespace(
        create_network=lambda bits: {"flags": bits},
        create_builder_config=new_config,
        build_serialized_network=build,
    )
    runtime = SimpleNamespace(
        deserialize_cuda_engine=lambda plan: None if plan == b"damaged" else Engine(cuda, plan)
    )
    return SimpleNamespace(
        __name__="tensorrt",
        __version__=version,
        NetworkDefinitionCreationFlag=enum.IntEnum("Flag", flags),
        BuilderFlag=SimpleNamespace(FP16="FP16") if is_weakly_typed else None,
        Builder=lambda _: builder,
        OnnxParser=lambda network, _: SimpleNamespace(
            parse=lambda graph: network.setdefault("graph", graph)
        ),
        Runtime=lambda _: runtime,
    )
