"""What each way of selecting gains, and how many random labels gain as much.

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


def worth(ap50, arm):
    """The batches of random frames that gain as much as the arm's one, with a 95% interval.

    The line through the two random arms gives the AP50 of any number of batches. The interval
    holds each number that a paired t-test over the seeds can't tell from the arm (Fieller's).
    """
    lead, doubling = (ap50[one] - ap50[RANDOM] for one in (arm, TWICE))
    batches = np.linspace(0, 10, 1001)
    mean, margin = mean_and_margin(lead[:, None] - np.outer(doubling, batches - 1))
    possible = batches[np.abs(mean) <= margin]
    high = np.inf if batches[-1] in possible else possible.max(initial=0)
    return np.array([1 + lead.mean() / doubling.mean(), possible.min(initial=high), high])


def report(ap50):
    print(f"  {START:<25} {with_margin(ap50[START])}")
    for arm, name in NAMES.items():
        print(
            f"  {name:<25} {with_margin(ap50[arm])}, less random "
            f"{with_margin(ap50[arm] - ap50[RANDOM])}, less twice random "
            f"{with_margin(ap50[arm] - ap50[TWICE])}"
        )
    print(f"  ours less the paper's {with_margin(ap50[OURS] - ap50[PAPER])}")
    for arm in (PAPER, OURS):
        for unit, added in costs.items():
            times, low, high = worth(ap50, arm) * added[RANDOM] / added[arm]
            print(f"  {NAMES[arm]}: a {unit} is worth {times:.1f} random ({low:.1f} to {high:.1f})")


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
