"""What each way of selecting gains over random frames, by labelled frame and by labelled box.

`labels_needed.py [SET]` reports on `val`, `test` and any further SET, and draws the last of them.
"""

from itertools import product

import numpy as np
from campaigns import (
    ARMS,
    COMMON,
    MEASURES,
    OURS,
    PAPER,
    RANDOM,
    SEEDS,
    START,
    TWICE,
    VAL,
    campaign_runs,
    sets_to_report_on,
)
from harness import docs_figure, mean_and_margin, with_margin

NAMES = {
    RANDOM: "random",
    TWICE: "random, twice the frames",
    PAPER: "the paper's best",
    OURS: "ours",
}
runs = campaign_runs()


def by_arm(measure):
    """For the start and each arm, (seeds, ...)."""
    return {arm: np.array([measure(runs[seed, arm]) for seed in SEEDS]) for arm in (START, *ARMS)}


def random_at_equal_boxes(ap50, arm):
    """(seeds,) the AP50 of as many random boxes, on the line between the two random arms."""
    boxes = costs["box"]
    share = (boxes[arm] - boxes[RANDOM]) / (boxes[TWICE] - boxes[RANDOM])
    return ap50[RANDOM] + share * (ap50[TWICE] - ap50[RANDOM])


def report(ap50):
    """Differences are paired by seed."""
    print(f"  {START}: {with_margin(ap50[START])}")
    for arm, name in NAMES.items():
        print(f"  {name}: {with_margin(ap50[arm])}")
        rivals = {NAMES[rival]: ap50[rival] for rival in ARMS[: ARMS.index(arm)]}
        if arm in (PAPER, OURS):
            rivals["random, as many boxes"] = random_at_equal_boxes(ap50, arm)
        for rival, values in rivals.items():
            print(f"    less {rival:<25} {with_margin(ap50[arm] - values)}")


def draw(axes, ap50, added):
    """Each arm's lead over the random one of its seed."""
    for arms, marker in (((RANDOM, TWICE), "o"), ((PAPER,), "^"), ((OURS,), "s")):
        mean, margin = np.transpose([mean_and_margin(ap50[arm] - ap50[RANDOM]) for arm in arms])
        x = [added[arm] for arm in arms]
        axes.errorbar(x, mean, margin, marker=marker, capsize=3, label=NAMES[arms[0]])


def mean_added(count):
    counts = by_arm(count)
    return {arm: np.mean(counts[arm] - counts[START], axis=0) for arm in ARMS}


def boxes_by_class(run):
    return [sum(frame.labels.count(name) for frame in run.labelled.frames) for name in COMMON]


costs = {
    "frame": mean_added(lambda run: len(run.labelled.frames)),
    "box": mean_added(lambda run: run.boxes),
}
for arm, counts in mean_added(boxes_by_class).items():
    listed = ", ".join(f"{name} {count:.0f}" for name, count in zip(COMMON, counts, strict=True))
    print(
        f"{NAMES[arm]} adds {costs['frame'][arm]:.0f} frames and {counts.sum():.0f} boxes: {listed}"
    )
for title, labelled in ({"val": VAL} | sets_to_report_on()).items():
    measured = by_arm(lambda run, labelled=labelled: run.measured_on(labelled))
    by_measure = {
        measure: {arm: values[:, index] for arm, values in measured.items()}
        for index, measure in enumerate(MEASURES)
    }
    for measure, ap50 in by_measure.items():
        print(f"\nAP50 on {title}, {measure}")
        report(ap50)
with docs_figure("labels_needed", panels=len(costs) * len(MEASURES), size=(11, 3)) as panels:
    views = product(by_measure.items(), zip(costs.values(), ("frames", "boxes"), strict=True))
    for axes, ((measure, ap50), (added, units)) in zip(panels, views, strict=True):
        draw(axes, ap50, added)
        axes.set(xlabel=f"{units} added", ylabel="AP50 over random", title=measure)
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
