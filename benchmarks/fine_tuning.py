"""`train --init starter` on KITTI: what it learns there, and what it keeps of BDD100K.

`fine_tuning.py [STEPS]` trains twice: with all of KITTI's labels, and with its people alone, so
that the frames are full of cars that nobody labelled.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import command, data_folder, print_machine, with_only
from kitti import fine_tune

CLASS_MAP = "Pedestrian=person"
SHOWN = {
    "kitti:val": ("pedestrian", "cyclist", "car"),
    "bdd100k:test": ("pedestrian", "car", "truck", "bus", "traffic light", "traffic sign"),
}


def report(title, model):
    print(title)
    for spec, names in SHOWN.items():
        with tempfile.TemporaryDirectory() as scratch:
            options = [
                "--model",
                model,
                "--backend",
                "openvino",
                "--class-map",
                CLASS_MAP,
                "-o",
                scratch,
            ]
            command("evaluate", f"{data_folder()}/{spec}", *options)
            metrics = json.loads(Path(scratch, "metrics.json").read_text())
        ap50 = {
            name.lower().replace("person", "pedestrian"): one["ap50"]
            for name, one in metrics["average_precision"]["classes"].items()
        }
        print(f"  {spec}:", ", ".join(f"{name} {ap50[name]:.3f}" for name in names if name in ap50))


print_machine()
steps = int(sys.argv[1]) if sys.argv[1:] else None
report("the starter", "starter")
people_only = with_only(("Pedestrian",), f"{data_folder()}/kitti:train", "kitti-people")
for title, labels in (("all labels", None), ("people alone", people_only)):
    model, seconds = fine_tune(steps, labels)
    report(f"{title}, {seconds:.0f} s", model)
