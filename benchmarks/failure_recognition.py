"""The paper's comparison of uncertainties, in its own protocol, on BDD100K and KITTI."""

import json
import tempfile
from pathlib import Path

import numpy as np
from harness import command, docs_figure, mean_and_margin, random_part
from kitti import split_by_drive

from oss_perception.evaluation.separation import WEIGHTED_SUM
from oss_perception.report.plots import label

SEEDS = range(8)
SHOWN = (
    "sigma in pixels",
    "entropy",
    "sigma, normalised",
    "entropy, calibrated",
    "sigma, calibrated and normalised",
    "sum",
    "score",
    WEIGHTED_SUM,
)


def bdd100k_halves(seed):
    return (random_part(split, 0.5, seed) for split in ("val", "test"))


def kitti_halves(seed):
    return (f"{split_by_drive(seed)}:{split}" for split in ("fit", "held-out"))


def false_removed(halves, options, seed):
    """FD@CD95 of each uncertainty, in percent."""
    with tempfile.TemporaryDirectory() as scratch:
        (to_fit, to_test), policy = halves(seed), f"{scratch}/policy.json"
        budget = ["--keep-correct", 0.95, "--protocol", "paper"]
        command("fit", to_fit, *options, *budget, "-o", policy)
        command("evaluate", to_test, *options, "--policy", policy, "-o", f"{scratch}/out")
        found = json.loads(Path(scratch, "out/metrics.json").read_text())["uncertainties"]
    return [100 * found[name]["fd_at_cd"] for name in SHOWN]


def margin(values):
    """A figure varies between random halves about as much as between new sets of the whole size."""
    return mean_and_margin(values)[1] * np.sqrt(len(values))


int8 = ["--backend", "openvino"]
domains = {
    "BDD100K": (bdd100k_halves, int8),
    "KITTI": (kitti_halves, [*int8, "--class-map", "Pedestrian=person,Van=car"]),
}
with docs_figure("failure_recognition") as axes:
    for offset, (domain, (halves, options)) in zip((-0.2, 0.2), domains.items(), strict=True):
        removed = np.array([false_removed(halves, options, seed) for seed in SEEDS])
        print(f"\n{domain}: FD@CD95, and the optimised sum's lead in points")
        for name, own in zip(SHOWN, removed.T, strict=True):
            lead = removed[:, -1] - own
            print(
                f"  {name:<33} {own.mean():5.1f} ± {margin(own):4.1f}%"
                f"   {lead.mean():5.1f} ± {margin(lead):4.1f}"
            )
        rows = np.arange(len(SHOWN)) + offset
        axes.barh(rows, removed.mean(axis=0), 0.4, xerr=margin(removed), label=domain)
    axes.set(yticks=range(len(SHOWN)), yticklabels=SHOWN, xlim=0)
    axes.invert_yaxis()
    label(axes, "false detections removed when 95% of the correct ones are kept, in percent", "")
