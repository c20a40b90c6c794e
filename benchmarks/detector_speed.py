"""A whole frame through `Detector`, beside its peers: `detector_speed.py [MODEL...]`.

With a GPU, this measures the GPU too.
"""

import io
import os
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import onnxruntime
import torch
from effdet import create_model
from harness import print_machine, print_times, road_frames, side_by_side

from oss_perception import Detector
from oss_perception.detector.backends.engine import why_tensorrt_cannot_run
from oss_perception.detector.letterbox import letterbox

warnings.simplefilter("ignore")
print_machine()
frames, detector = road_frames(30), Detector.load(backend="onnxruntime")
size, classes = detector.input_size, len(detector.class_names)


def normalised(frame, device="cpu"):
    fitted = torch.from_numpy(letterbox(frame, size)).to(device)
    return (fitted.flip(2).permute(2, 0, 1)[None].float() - 114) / 58


def effdet_bench(device):
    # The peers' weights are random, which spares them work in NMS if anything.
    bench = create_model(
        "efficientdet_d0", "predict", classes, image_size=size, pretrained_backbone=False
    )
    bench.to(device).eval()
    return bench, torch.inference_mode()(lambda frame: bench(normalised(frame, device)).cpu())


def network_only(network):
    ready, file = normalised(frames[0]).contiguous(), io.BytesIO()
    torch.onnx.export(network, (ready,), file, input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda _: session.run(None, {"x": ready.numpy()})


def yolo_rows():
    if not find_spec("ultralytics"):
        print("YOLO: not measured, as ultralytics is not installed")
        return {}
    os.environ["YOLO_OFFLINE"] = "1"  # no telemetry, and no check for updates
    threads = torch.get_num_threads()
    from ultralytics import YOLO

    yolo = YOLO("yolo26n.yaml")

    def predict(frame):
        return yolo.predict(frame, imgsz=size, device="cpu", verbose=False)

    predict(frames[0])
    torch.set_num_threads(threads)  # it leaves one core idle
    return {
        "Ultralytics YOLO26n, predict": predict,
        "YOLO26n on ONNX Runtime, network only": network_only(yolo.predictor.model.model),
    }


bench, on_cpu = effdet_bench("cpu")
contenders = {
    "Detector": detector,
    **{f"Detector, {name}": Detector.load(name, backend="onnxruntime") for name in sys.argv[1:]},
    "effdet's D0, DetBenchPredict": on_cpu,
    "plain ONNX export of D0, network only": network_only(bench.model),
    **yolo_rows(),
}
print_times(f"CPU, 1280x720 frames, input size {size}", side_by_side(contenders, frames, 8))

by_crowd = sorted(road_frames(100), key=lambda frame: len(detector(frame)))
inputs = {
    "1280x720": frames,
    "640x480": road_frames(10, (640, 480)),
    "1920x1080": road_frames(10, (1920, 1080)),
    "3840x2160": road_frames(10, (3840, 2160)),
    f"{len(detector(by_crowd[0]))} boxes": by_crowd[:1],
    f"{len(detector(by_crowd[-1]))} boxes": by_crowd[-1:],
}
by_input = {
    name: lambda number, some=some: detector(some[number % len(some)])
    for name, some in inputs.items()
}
print_times("CPU, Detector on other frames", side_by_side(by_input, np.arange(10), 5))

if obstacle := why_tensorrt_cannot_run():
    print(f"\nGPU: not measured, as {obstacle}")
else:
    on_gpu, four = Detector.load(backend="tensorrt"), Detector.load(backend="tensorrt", cameras=4)
    contenders = {
        f"Detector, on {on_gpu.backend.name}": on_gpu,
        "Detector, on tensorrt-fp32": Detector.load(backend="tensorrt-fp32"),
        "four cameras in one batch": lambda frame: four.detect_together([frame] * 4),
        "effdet's D0, DetBenchPredict": effdet_bench("cuda")[1],
    }
    title = f"{torch.cuda.get_device_name()}, 1920x1080 frames"
    print_times(title, side_by_side(contenders, inputs["1920x1080"], 50))
