"""Whether OSS predicts AP better than a count of boxes, and with which features."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from campaigns import BDD100K, MEANS, ROUNDS, SEEDS, STRATEGIES, campaign_runs
from harness import docs_figure, with_margin

from oss_perception.io.labels import coco

BOXES, PAPER, APPEARANCE = "number of boxes", "OSS", "OSS, appearance features"
runs = campaign_runs()


def table(measure):
    """(seeds, rounds, strategies, ...). `measure` takes the rivals of one round."""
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


def print_correlations(ap50):
    within = {}
    for name, values in predictors.items():
        within[name] = pearson_by_seed(among_rivals(values), among_rivals(ap50))
        print(
            f"  {name:<25} r over all rounds {with_margin(pearson_by_seed(values, ap50), 2)}, "
            f"within a round {with_margin(within[name], 2)}"
        )
    for first, second in ((PAPER, BOXES), (APPEARANCE, PAPER)):
        print(f"  within a round, {first} less {second}:", end=" ")
        print(with_margin(within[first] - within[second], 2))


def print_savings(final_ap50):
    """Of dropping the weaker half of the strategies before the first round's training."""
    seconds = table(lambda rivals: [run.seconds for run in rivals]).sum(axis=1)
    for name, values in predictors.items():
        kept = np.argsort(-values[:, 0], axis=1)[:, : len(STRATEGIES) // 2]
        saved = 1 - np.take_along_axis(seconds, kept, 1).sum() / seconds.sum()
        cost = final_ap50.max(axis=1) - np.take_along_axis(final_ap50, kept, 1).max(axis=1)
        print(
            f"  dropping by {name} saves {saved:.0%} of the rounds' training, keeps the winner in "
            f"{(cost == 0).sum()} of {len(SEEDS)} seeds, and costs {with_margin(cost)} AP50"
        )


by_mean = np.moveaxis(table(lambda rivals: [run.ap50() for run in rivals]), -1, 0)
predictors = {
    BOXES: table(lambda rivals: [run.boxes for run in rivals]),
    PAPER: table(lambda rivals: oss(rivals, "paper")),
    APPEARANCE: table(lambda rivals: oss(rivals, "appearance")),
}
for mean, ap50 in zip(MEANS, by_mean, strict=True):
    print(f"AP50 over {mean}")
    print_correlations(ap50)
    print_savings(ap50[:, -1])
with docs_figure("oss_prediction", panels=len(predictors), size=(8, 3)) as panels:
    for axes, (name, values) in zip(panels, predictors.items(), strict=True):
        for index, strategy in enumerate(STRATEGIES):
            points = (among_rivals(one)[..., index].ravel() for one in (values, by_mean[0]))
            axes.scatter(*points, s=12, label=strategy)
        axes.set(xlabel=name)
    panels[0].set(ylabel=f"AP50, {MEANS[0]}")
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
