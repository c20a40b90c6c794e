"""Whether OSS predicts AP better than a count of boxes, and with which features."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from campaigns import BDD100K, ROUNDS, SEEDS, STRATEGIES, campaign_runs
from harness import docs_figure, with_margin

from oss_perception.io.labels import coco
from oss_perception.report.plots import label

BOXES, PAPER, APPEARANCE = "number of boxes", "OSS", "OSS, appearance features"
runs = campaign_runs()


def table(measure):
    """(seeds, rounds, strategies). `measure` takes the rivals of one round."""
    return np.array(
        [[measure([runs[s, name, r] for name in STRATEGIES]) for r in ROUNDS] for s in SEEDS]
    )


def oss(rivals, features):
    with tempfile.TemporaryDirectory() as scratch:
        sets = [Path(scratch, name) for name in STRATEGIES]
        for run, folder in zip(rivals, sets, strict=True):
            folder.mkdir()
            (folder / "images").symlink_to(run.labelled.frames[0].image.parent)
            coco.write(run.labelled, folder)
        options = ["--reference", f"{BDD100K}:test", "--features", features, "--json"]
        printed = subprocess.check_output(["oss-perception", "similarity", *sets, *options])
    return [one["oss"] for one in json.loads(printed)["sets"]]


def among_rivals(values):
    """More labels raise AP and every predictor alike, which says nothing about a choice."""
    return values - values.mean(axis=2, keepdims=True)


def pearson_by_seed(first, second):
    pairs = zip(first, second, strict=True)
    return np.array([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs])


ap50 = table(lambda rivals: [run.ap50() for run in rivals])
predictors = {
    BOXES: table(lambda rivals: [run.boxes for run in rivals]),
    PAPER: table(lambda rivals: oss(rivals, "paper")),
    APPEARANCE: table(lambda rivals: oss(rivals, "appearance")),
}
within = {n: pearson_by_seed(among_rivals(v), among_rivals(ap50)) for n, v in predictors.items()}
print("Pearson's r with AP50")
with docs_figure("oss_prediction", panels=3, size=(8, 2.8)) as panels:
    for axes, (name, values) in zip(panels, predictors.items(), strict=True):
        print(
            f"  {name:<25} over all rounds {with_margin(pearson_by_seed(values, ap50), 2)}, "
            f"within a round {with_margin(within[name], 2)}"
        )
        for index, strategy in enumerate(STRATEGIES):
            points = (among_rivals(one)[..., index].ravel() for one in (values, ap50))
            axes.scatter(*points, s=12, label=strategy)
        axes.set(xlabel=f"{name},\nless its round's mean")
    label(panels[0], panels[0].get_xlabel(), "AP50, less its round's mean")
for first, second in ((PAPER, BOXES), (APPEARANCE, PAPER)):
    print(
        f"Within a round, {first} less {second}: {with_margin(within[first] - within[second], 2)}"
    )

print("\nDropping the weaker half of the strategies before the first round's training")
seconds = table(lambda rivals: [run.seconds for run in rivals]).sum(axis=1)
final, half = ap50[:, -1], len(STRATEGIES) // 2
for name, values in predictors.items():
    kept = np.argsort(-values[:, 0], axis=1)[:, :half]
    saved = seconds.sum(axis=1) - np.take_along_axis(seconds, kept, 1).sum(axis=1)
    cost = final.max(axis=1) - np.take_along_axis(final, kept, 1).max(axis=1)
    print(
        f"  by {name:<25} saves {saved.sum() / seconds.sum():.0%} of the rounds' training, keeps "
        f"the winner in {(cost == 0).sum()} of {len(SEEDS)} seeds, costs {with_margin(cost)} AP50"
    )
