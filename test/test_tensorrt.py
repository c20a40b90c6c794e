import ctypes
import enum
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from oss_perception import Detector
from oss_perception.detector.backends import cuda, engine, tensorrt
from oss_perception.detector.model import Model
from oss_perception.errors import PerceptionError

OBSTACLE = engine.why_tensorrt_cannot_run()


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def assert_same_detections(found, expected):
    found, expected = found.above(0.5), expected.above(0.5)
    assert found.labels == expected.labels and len(found)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.5)
    np.testing.assert_allclose(found.sigma, expected.sigma, rtol=0.03)


def test_tensorrt_builds_a_real_engine_from_the_starter_once(run, tmp_path):
    pytest.importorskip("tensorrt_rtx_bindings")
    assert "Building" in run("build-engine", "starter", "--compute-capability", "sm89").err
    (built,) = (tmp_path / "cache").rglob("*.engine")
    assert built.stat().st_size > 5e6
    assert all(part in built.name for part in (Model.open().fingerprint, "SM89", "fp32", "1.7.1"))
    assert "Building" not in run("build-engine", "--compute-capability", "SM89").err


@pytest.mark.skipif(OBSTACLE is not None, reason=f"TensorRT can't run: {OBSTACLE}")
def test_an_engine_on_the_gpu_detects_what_onnx_runtime_does(detector, street_images):
    on_gpu = Detector.load(backend="tensorrt")
    for image in street_images[:3]:
        assert_same_detections(on_gpu(image), detector(image))


@pytest.mark.skipif(OBSTACLE is None, reason="TensorRT can run here")
def test_a_requested_back_end_that_cannot_run_is_an_error():
    with pytest.raises(PerceptionError, match="tensorrt back end can't run"):
        Detector.load(backend="tensorrt")
    assert Detector.load().backend.name == "onnxruntime"


class Simulator:
    """CUDA and TensorRT in host memory. Work is queued, and happens only on a synchronise."""

    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaStreamDestroy = cudaFreeHost = cudaFree = staticmethod(lambda _: (0,))
    SHAPES = {"frame": (1, 384, 640, 3), "candidates": (1, 1000, 33)}

    def __init__(self):
        self.memory, self.queue, self.addresses = {"host": {}, "device": {}}, [], {}

    def allocate(self, side, size):
        block = ctypes.create_string_buffer(size)
        self.memory[side][ctypes.addressof(block)] = block
        return 0, ctypes.addressof(block)

    def cudaMallocHost(self, size):
        return self.allocate("host", size)

    def cudaMalloc(self, size):
        return self.allocate("device", size)

    def cudaStreamCreate(self):
        return 0, 7

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        sides = ("device", "host") if kind == "up" else ("host", "device")
        assert target in self.memory[sides[0]] and source in self.memory[sides[1]] and stream == 7
        self.queue.append(lambda: ctypes.memmove(target, source, size))
        return (0,)

    def cudaStreamSynchronize(self, _):
        while self.queue:
            self.queue.pop(0)()
        return (0,)

    def deserialize_cuda_engine(self, plan):
        if plan == b"damaged":
            return None
        self.session = onnxruntime.InferenceSession(plan)
        return self

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return self.SHAPES[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def execute_async_v3(self, stream):
        frame, candidates = (
            np.frombuffer(self.memory["device"][self.addresses[name]], dtype).reshape(
                self.SHAPES[name]
            )
            for name, dtype in (("frame", np.uint8), ("candidates", np.float32))
        )
        self.queue.append(
            lambda: np.copyto(candidates, self.session.run(None, {"frame": frame})[0])
        )
        return stream == 7


@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [
        ("8.6.2", {"EXPLICIT_BATCH": 0, "EXPLICIT_PRECISION": 1}, 1),
        ("10.3.0", {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}, 2),
        ("11.0.0", {"STRONGLY_TYPED": 0}, 1),
    ],
)
def test_the_back_end_drives_a_simulated_gpu_in_each_api(
    monkeypatch, detector, street_images, version, flags, expected
):
    gpu = Simulator()
    builder = SimpleNamespace(
        create_network=lambda bits: {"flags": bits},
        create_builder_config=object,
        build_serialized_network=lambda network, _: (
            network["graph"] if network["flags"] == expected else None
        ),
    )
    trt = SimpleNamespace(
        __name__="tensorrt",
        __version__=version,
        NetworkDefinitionCreationFlag=enum.IntEnum("Flag", flags),
        Builder=lambda _: builder,
        OnnxParser=lambda network, _: SimpleNamespace(
            parse=lambda graph: network.setdefault("graph", graph)
        ),
        Runtime=lambda _: gpu,
    )
    for module in (engine, tensorrt):
        monkeypatch.setattr(module, "tensorrt", lambda: trt)
        monkeypatch.setattr(module, "tensorrt_logger", object)
    monkeypatch.setattr(cuda, "runtime", lambda: gpu)
    monkeypatch.setattr(cuda, "gpu_name", lambda: "Orin sm87")
    model = Model.open()
    stale = engine.engine_path(model, "Orin sm87")
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"damaged")

    simulated = Detector(model, tensorrt.TensorRtBackend(model), 0.3)
    for found, image in [(simulated(image), image) for image in street_images[:2]]:
        assert_same_detections(found, detector(image))
    assert [len(blocks) for blocks in gpu.memory.values()] == [2, 2]
