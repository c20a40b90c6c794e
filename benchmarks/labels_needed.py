"""How many labelled frames each strategy needs to reach the AP at which random selection ends."""

import numpy as np
from campaigns import ROUNDS, SEEDS, STRATEGIES, campaign_runs
from harness import docs_figure, mean_and_margin, with_margin

from oss_perception.report.plots import label

MEASURES = {"all classes": None, "car, pedestrian and cyclist": ["Car", "Pedestrian", "Cyclist"]}
runs, rng = campaign_runs(), np.random.default_rng(0)


def curves(name, measure):
    """(seeds, rounds)"""
    return np.array([[measure(runs[s, name, r]) for r in (0, *ROUNDS)] for s in SEEDS])


def reached_at(target, frames, ap50):
    """Where a curve first reaches the target, between its points. Infinite if it never does."""
    best = np.maximum.accumulate(ap50)
    after = np.searchsorted(best, target)
    if after == len(best):
        return np.inf
    around = slice(max(after - 1, 0), after + 1)
    return np.interp(target, ap50[around], frames[around])


with docs_figure("labels_needed", panels=2) as panels:
    for axes, (title, classes) in zip(panels, MEASURES.items(), strict=True):
        ap50 = {
            name: curves(name, lambda run, c=classes: run.ap50(classes=c)) for name in STRATEGIES
        }
        print(f"\nAP50 over {title}; at the start {with_margin(ap50['random'][:, 0])}")
        for name, own in ap50.items():
            frames = curves(name, lambda run: len(run.frames)).mean(axis=0)
            draws = [list(SEEDS), *rng.choice(SEEDS, (2000, len(SEEDS)))]
            needed, *resampled = (
                reached_at(ap50["random"][seeds, -1].mean(), frames, own[seeds].mean(axis=0))
                for seeds in draws
            )
            low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
            lead = (own - ap50["random"])[:, 1:].mean(axis=1)
            print(
                f"  {name:<20} ends at {with_margin(own[:, -1])} with {frames[-1]:.0f} frames and "
                f"{curves(name, lambda run: run.boxes)[:, -1].mean():.0f} boxes; mean lead over "
                f"random {with_margin(lead)}; needs {needed:.0f} frames ({low:.0f} to {high:.0f})"
            )
            mean, margin = mean_and_margin(own)
            (line,) = axes.plot(frames, mean, marker="o", label=name)
            axes.fill_between(frames, mean - margin, mean + margin, color=line.get_c(), alpha=0.1)
        label(axes, "labelled frames", f"AP50, {title}")
