"""`train --init starter` on KITTI, with its own classes: AP on `val` against the time spent."""

import json
import tempfile
from pathlib import Path

import numpy as np
from harness import command, data_folder, docs_figure, print_machine
from kitti import fine_tune

from oss_perception.report.plots import label

CLASSES = ("Pedestrian", "Cyclist", "Car")
# None is the default of `train`.
STEPS = (50, 250, None)

print_machine()
minutes, ap50 = [], []
for steps in STEPS:
    model, seconds = fine_tune(steps)
    with tempfile.TemporaryDirectory() as scratch:
        command("evaluate", f"{data_folder()}/kitti:val", "--model", model, "-o", scratch)
        found = json.loads(Path(scratch, "metrics.json").read_text())["average_precision"]
    minutes.append(seconds / 60)
    ap50.append([found["classes"][name]["ap50"] for name in CLASSES] + [found["ap50"]])
    by_class = ", ".join(f"{name} {one['ap50']:.3f}" for name, one in found["classes"].items())
    print(f"{steps or 'default'} steps, {seconds:.0f} s: {by_class}; mean {found['ap50']:.3f}")
with docs_figure("fine_tuning", size=(6, 3)) as axes:
    axes.plot(minutes, np.array(ap50), marker="o", label=[*CLASSES, "mean of all eight classes"])
    axes.set(xlim=0, ylim=(0, 1))
    label(axes, "minutes of training", "AP50 on kitti:val")
    axes.legend(loc=(0.55, 0.45))
