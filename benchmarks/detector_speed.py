"""A whole frame through `Detector`, beside effdet's own bench and a plain export of D0."""

import io
import tempfile
import warnings

import cv2
import numpy as np
import onnxruntime
import torch
from effdet import create_model
from harness import command, data_folder, print_machine, print_times, side_by_side

from oss_perception import Detector, Policy
from oss_perception.detector.letterbox import letterbox

print_machine()
paths = sorted((data_folder() / "bdd100k/images/test").iterdir())[:30]
frames = [cv2.imread(str(path)) for path in paths]
detector, policy = Detector.load(), Policy.load()
canvas = np.empty((*detector.input_size, 3), np.uint8)
# Its weights are random, which changes nothing about its fixed amount of work.
bench = create_model(
    "efficientdet_d0", "predict", 10, image_size=detector.input_size, pretrained_backbone=False
).eval()


def normalised(frame):
    letterbox(frame, canvas)
    return (torch.from_numpy(canvas).flip(2).permute(2, 0, 1)[None].float() - 114) / 58


with warnings.catch_warnings(action="ignore"):
    torch.onnx.export(
        bench.model,
        (ready := normalised(frames[0]),),
        file := io.BytesIO(),
        input_names=["x"],
        dynamo=False,
    )
plain, feed = onnxruntime.InferenceSession(file.getvalue()), {"x": ready.contiguous().numpy()}

contenders = {
    f"Detector, on {detector.backend.name}": detector,
    "Detector and Policy.apply": lambda frame: policy.apply(detector(frame)),
    "effdet's DetBenchPredict, on the CPU": torch.inference_mode()(
        lambda frame: bench(normalised(frame))
    ),
    "plain ONNX export, network only": lambda _: plain.run(None, feed),
}
print_times(f"1280x720 frames, input size {detector.input_size}", side_by_side(contenders, frames))
for width, height in ((640, 480), (1920, 1080), (3840, 2160)):
    resized = [cv2.resize(frame, (width, height)) for frame in frames]
    print_times(f"{width}x{height} frames", side_by_side({"Detector": detector}, resized, rounds=1))
with tempfile.TemporaryDirectory() as scratch:
    for arguments in (["--help"], ["detect", paths[0], "-o", f"{scratch}/one.jsonl"]):
        print(f"\n{arguments[0]}: {min(command(*arguments)[0] for _ in range(3)):.2f} s", end="")
print()
