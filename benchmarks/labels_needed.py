"""How many labelled frames each strategy needs to reach the AP at which random selection ends."""

import numpy as np
from campaigns import ROUNDS, SEEDS, STRATEGIES, Run, campaign_runs
from harness import docs_figure, mean_and_margin, with_margin

from oss_perception.report.plots import label

runs, rng = campaign_runs(), np.random.default_rng(0)


def curves(measure):
    """For each strategy, (seeds, rounds)."""
    return {
        name: np.array([[measure(runs[seed, name, r]) for r in (0, *ROUNDS)] for seed in SEEDS])
        for name in STRATEGIES
    }


def frames_needed(name, seeds):
    """Where the mean curve first reaches the target, between its points. Infinite if never."""
    target, own = ap50["random"][seeds, -1].mean(), ap50[name][seeds].mean(axis=0)
    if own.max() < target:
        return np.inf
    after = np.argmax(own >= target)
    around = slice(max(after - 1, 0), after + 1)
    return np.interp(target, own[around], frames[name].mean(axis=0)[around])


def lead(values, name):
    return with_margin((values[name] - values["random"])[:, 1:].mean(axis=1))


ap50, on_val = curves(Run.ap50), curves(lambda run: run.val_ap50)
frames, boxes = curves(lambda run: len(run.labelled.frames)), curves(lambda run: run.boxes)
print(f"AP50 at the start: {with_margin(ap50['random'][:, 0])}")
with docs_figure("labels_needed", size=(6, 3.2)) as axes:
    for name, own in ap50.items():
        resampled = [frames_needed(name, seeds) for seeds in rng.choice(SEEDS, (2000, len(SEEDS)))]
        low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
        print(
            f"{name}: ends at {with_margin(own[:, -1])}, with {frames[name][:, -1].mean():.0f} "
            f"frames and {boxes[name][:, -1].mean():.0f} boxes\n"
            f"  mean lead over random {lead(ap50, name)}, and on val {lead(on_val, name)}\n"
            f"  needs {frames_needed(name, list(SEEDS)):.0f} frames ({low:.0f} to {high:.0f})"
        )
        x, (mean, margin) = frames[name].mean(axis=0), mean_and_margin(own)
        (line,) = axes.plot(x, mean, marker="o", label=name)
        axes.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.1)
    label(axes, "labelled frames", "AP50 on test, mean of six classes")
