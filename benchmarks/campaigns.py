"""The active-learning campaigns on KITTI that three experiments read. They run once."""

import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import EXPERIMENTS, command, data_folder
from kitti import split_by_drive

from oss_perception import Detector
from oss_perception.evaluation.detection import AP_MIN_SCORE, average_precision
from oss_perception.filtering.matching import match
from oss_perception.io.labels import read_labels
from oss_perception.parallel import in_order

SEEDS, ROUNDS = range(5), range(1, 4)
STRATEGIES = {
    "random": {"score": "random"},
    "entropy": {"calibrated": False, "balanced": False},
    "calibrated-balanced": {},
    "oss-guided": {"pick": "oss"},
}
# Equal steps for every model, so that only its frames differ.
TRAINING = {
    "init": "base",
    "input_size": [256, 640],
    "frozen_stages": 5,
    "steps": 300,
    "batch_size": 4,
}
KITTI = split_by_drive()
POOL, VAL, HELD_OUT = (read_labels(f"{KITTI}:{split}") for split in ("train", "val", "held-out"))


@dataclass
class Run:
    """One trained model, and its detections by frame name on all of `val`."""

    seed: int
    strategy: str
    round: int
    frames: list[int]
    boxes: int
    seconds: float
    found: dict

    def ap50(self, labelled=HELD_OUT, classes=None):
        found = [self.found[frame.stem] for frame in labelled.frames]
        evidence = match(labelled, found, iou=0.5, min_score=1, ious=[0.5])
        by_class = average_precision(evidence)["classes"]
        return float(np.mean([by_class[name]["ap50"] for name in classes or by_class]))


def _detections(model: Path):
    if not (saved := model.with_suffix(".pickle")).exists():
        detector = Detector.load(model, min_score=AP_MIN_SCORE, threads=1)
        found = dict(in_order(lambda frame: (frame.stem, detector(frame.read())), VAL.frames))
        saved.write_bytes(pickle.dumps(found))
    return pickle.loads(saved.read_bytes())


def _campaign(seed):
    plan = {
        "pool": f"{KITTI.name}:train",
        "validation": f"{KITTI.name}:fit",
        "output": f"campaign-{seed}",
        "rounds": len(ROUNDS),
        "strategies": STRATEGIES,
        "seed": seed,
        "round_share": 0.07,
        "train": TRAINING | {"seed": seed},
    }
    folder, file = EXPERIMENTS / plan["output"], EXPERIMENTS / f"campaign-{seed}.yaml"
    if not (folder / "results.json").exists():
        print(f"Running campaign {seed + 1} of {len(SEEDS)}", flush=True)
        file.write_text(json.dumps(plan))
        command("campaign", file)
    for step in json.loads((folder / "campaign.json").read_text())["steps"]:
        found = _detections(folder / "models" / f"round{step['round']}-{step['strategy']}")
        facts = (step[key] for key in ("strategy", "round", "frames", "boxes", "training_seconds"))
        yield Run(seed, *facts, found)


def campaign_runs():
    """Each run by its seed, strategy and round. All strategies share round 0."""
    if not (base := EXPERIMENTS / "base").exists():
        command("train", f"{data_folder()}/bdd100k:train", "-o", base, "--epochs", 5)
    return {
        (seed, name, run.round): run
        for seed in SEEDS
        for run in _campaign(seed)
        for name in ([run.strategy] if run.round else STRATEGIES)
    }
