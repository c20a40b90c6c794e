"""How many labelled frames each strategy needs to reach the AP at which random selection ends."""

import numpy as np
from campaigns import MEANS, ROUNDS, SEEDS, STRATEGIES, Run, campaign_runs
from harness import docs_figure, mean_and_margin, with_margin

from oss_perception.report.plots import label

runs, rng = campaign_runs(), np.random.default_rng(0)


def curves(measure):
    """For each strategy, (seeds, rounds, ...)."""
    return {
        name: np.array([[measure(runs[seed, name, r]) for r in (0, *ROUNDS)] for seed in SEEDS])
        for name in STRATEGIES
    }


def frames_needed(ap50, name, seeds):
    """Where the mean curve first reaches the target, between its points. Infinite if never."""
    target, own = ap50["random"][seeds].mean(axis=0)[-1], ap50[name][seeds].mean(axis=0)
    if own.max() < target:
        return np.inf
    after = np.argmax(own >= target)
    around = slice(max(after - 1, 0), after + 1)
    return np.interp(target, own[around], frames[name].mean(axis=0)[around])


def lead(ap50, name):
    return with_margin((ap50[name] - ap50["random"])[:, 1:].mean(axis=1))


def compare(axes, ap50, on_val):
    for name, own in ap50.items():
        draws = rng.choice(SEEDS, (2000, len(SEEDS)))
        resampled = [frames_needed(ap50, name, seeds) for seeds in draws]
        low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
        print(
            f"  {name}: from {own[:, 0].mean():.3f} to {with_margin(own[:, -1])}\n"
            f"    mean lead over random {lead(ap50, name)}, and on val {lead(on_val, name)}\n"
            f"    needs {frames_needed(ap50, name, SEEDS):.0f} frames ({low:.0f} to {high:.0f})"
        )
        x, (mean, margin) = frames[name].mean(axis=0), mean_and_margin(own)
        (line,) = axes.plot(x, mean, marker="o", label=name)
        axes.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.1)


frames = curves(lambda run: len(run.labelled.frames))
splits = curves(Run.ap50), curves(lambda run: run.val_ap50)
with docs_figure("labels_needed", panels=len(MEANS)) as panels:
    for index, (axes, mean) in enumerate(zip(panels, MEANS, strict=True)):
        print(f"AP50 over {mean}")
        compare(axes, *({name: one[..., index] for name, one in s.items()} for s in splits))
        label(axes, "labelled frames", f"AP50 on test, {mean}")
