"""The active-learning experiment that three benchmarks read: `campaigns.py [SEED...]` runs it.

Each seed is a `campaign` of one round on `bdd100k:train`, and one more model with twice the random
frames. A seed takes a core for most of an hour, and several can run at once.
"""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import EXPERIMENTS, data_folder, with_only

from oss_perception import Detections, Detector
from oss_perception.datasets.matching import match
from oss_perception.datasets.screening import Screened
from oss_perception.evaluation.detection import AP_MIN_SCORE, average_precision
from oss_perception.io.labelled import LabelledSet
from oss_perception.io.labels import read_labels
from oss_perception.selection.strategies import Strategy
from oss_perception.support.files import digest
from oss_perception.training.recipe import Recipe
from oss_perception.training.train import train
from oss_perception.workflows.campaign import campaign
from oss_perception.workflows.campaign.plan import Plan
from oss_perception.workflows.campaign.state import START, State
from oss_perception.workflows.evidence import detect_in_set

SEEDS = range(4)
RANDOM, TWICE, PAPER, OURS = "random", "random-twice", "paper", "ours"
STRATEGIES = {
    RANDOM: Strategy(score="random"),
    PAPER: Strategy(score="entropy", calibrated=True, balanced=True, aggregate="max"),
    OURS: Strategy(),
}
ARMS = (RANDOM, TWICE, PAPER, OURS)
MEASURES = ("people", "mean of six classes")
# `train` treats a class with few boxes differently, so the rare ones would set the arms apart.
COMMON = ("person", "car", "traffic light", "traffic sign", "truck", "bus")
SETS = {
    split: str(with_only(COMMON, f"{data_folder()}/bdd100k:{split}", f"common-{split}"))
    for split in ("train", "val", "test")
}
POOL, VAL, TEST = map(read_labels, SETS.values())
_FURTHER_FRAMES = 1500
_COLUMNS = ("xyxy", "class_id", "score")


def measures(labelled, found):
    """AP50 for each of MEASURES. `found` has the boxes of at least these frames, by their stems."""
    boxes = [found[frame.stem] for frame in labelled.frames]
    by_class = average_precision(match(labelled, boxes, iou=0.5, min_score=1, ious=[0.5])).classes
    ap50 = {name: by_class[name].ap50 for name in COMMON if name in by_class}
    return np.array([ap50.get("person", np.nan), np.mean(list(ap50.values()))])


@dataclass
class Run:
    """A model's folder, and the frames that it was trained on."""

    model: Path
    labelled: LabelledSet

    @property
    def boxes(self):
        return sum(len(frame.labels) for frame in self.labelled.frames)

    def found_in(self, labelled):
        """The model's boxes by the frames' stems. They are saved in its folder for next time."""
        path = self.model / f"boxes-{labelled.frames_digest()}.npz"
        if not path.exists():
            detector = Detector.load(self.model, min_score=AP_MIN_SCORE, threads=1)
            found = detect_in_set(Screened(labelled), detector)
            pooled = Detections.concatenate(found)
            ends = np.cumsum([len(one) for one in found])
            np.savez(path, ends=ends, **{name: getattr(pooled, name) for name in _COLUMNS})
        saved = np.load(path)
        parts = (np.split(saved[name], saved["ends"][:-1]) for name in _COLUMNS)
        return {
            frame.stem: Detections(*columns, COMMON)
            for frame, *columns in zip(labelled.frames, *parts, strict=True)
        }

    def measured_on(self, labelled):
        return measures(labelled, self.found_in(labelled))


def plan_of(seed):
    return Plan(
        pool=SETS["train"],
        validation=SETS["val"],
        output=str(EXPERIMENTS / "selection" / f"campaign-{seed}"),
        strategies=STRATEGIES,
        rounds=1,
        start_share=0.05,
        round_share=0.05,
        seed=seed,
        train=Recipe(input_size=(384, 640), steps=1200, int8=False, seed=100 + seed),
        # Equal steps for every arm, so that only its frames differ.
        fine_tune_steps=600,
    )


def run_seed(seed):
    """The runs of the start and of each arm. What is not trained yet is trained now."""
    plan = plan_of(seed)
    folder = Path(plan.output)
    models = {name: folder / "models" / f"round1-{name}" for name in ARMS}
    models[START] = folder / "models" / f"round0-{START}"
    if not models[TWICE].exists():
        campaign(plan)
    state = State.read(folder / "campaign.json")
    if state.plan != plan or state.pool_digest != POOL.frames_digest():
        sys.exit(f"{folder} is of another plan or pool. Remove it to start anew.")
    frames = {step.strategy: step.frames for step in state.steps}
    # The random arm's frames and as many again, so that the two differ in nothing else.
    rest = np.setdiff1d(np.arange(len(POOL.frames)), frames[RANDOM])
    more = np.random.default_rng(seed).permutation(rest)[: len(frames[RANDOM]) - len(frames[START])]
    frames[TWICE] = sorted([*frames[RANDOM], *more])
    runs = {
        name: Run(model, POOL.with_frames(POOL.frames[index] for index in frames[name]))
        for name, model in models.items()
    }
    if not models[TWICE].exists():
        screened = Screened(runs[TWICE].labelled).labelled
        train([screened], models[TWICE], plan.recipe_after(models[START]))
    return runs


def campaign_runs():
    """Each run by its seed and its name."""
    return {(seed, name): run for seed in SEEDS for name, run in run_seed(seed).items()}


def sets_to_report_on():
    """`test`, and a sample of the SET that the command line names, if any.

    The few people and buses of `test` make its AP noisy, which a larger unseen set cures.
    """
    sets = {"test": TEST}
    for spec in sys.argv[1:]:
        copy = f"further-{digest(bytes(Path(spec).resolve()))}"
        whole = read_labels(str(with_only(COMMON, spec, copy)))
        sample = np.random.default_rng(0).permutation(len(whole.frames))[:_FURTHER_FRAMES]
        sets[Path(spec).name] = whole.with_frames(whole.frames[index] for index in sorted(sample))
    return sets


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for seed in map(int, sys.argv[1:] or SEEDS):
        run_seed(seed)
