"""Whether the subset that OSS picks ranks models as the whole set does, beside a random subset."""

import tempfile

import numpy as np
from campaigns import SETS, TEST, campaign_runs, measures
from harness import command, docs_figure, with_margin
from scipy import stats

from oss_perception.io.labels import read_labels
from oss_perception.report.plots import label

SUBSETS = 30
boxes = [run.found_in(TEST) for run in campaign_runs().values()]


def ap50(labelled):
    """Each model's mean over the common classes."""
    return [measures(labelled, found)[1] for found in boxes]


def agreement(labelled):
    return stats.kendalltau(ap50(labelled), on_all).statistic


def by_oss(seed):
    with tempfile.TemporaryDirectory() as scratch:
        whole = SETS["test"]
        command("subset", whole, "--reference", whole, "--seed", seed, "-o", f"{scratch}/subset")
        picked = {frame.stem for frame in read_labels(f"{scratch}/subset").frames}
    return TEST.with_frames(frame for frame in TEST.frames if frame.stem in picked)


def at_random(seed):
    order = np.random.default_rng([1, seed]).permutation(len(TEST.frames))
    return TEST.with_frames(TEST.frames[index] for index in order[: round(len(order) / 10)])


on_all = ap50(TEST)
taus = {
    name: [agreement(pick(seed)) for seed in range(SUBSETS)]
    for name, pick in (("picked by OSS", by_oss), ("at random", at_random))
}
with docs_figure("subset_ranking", size=(8, 1.7)) as axes:
    for row, (name, values) in enumerate(taus.items()):
        print(f"A tenth {name}: Kendall's tau {with_margin(values, 2)}, worst {min(values):.2f}")
        axes.plot(values, [row] * SUBSETS, "|", markersize=18, markeredgewidth=2)
    axes.set(yticks=[0, 1], yticklabels=list(taus), ylim=(1.6, -0.6))
    label(axes, "Kendall's tau between a subset's ranking and the whole set's", "")
low, high = stats.ttest_ind(*taus.values(), equal_var=False).confidence_interval()
print(f"OSS less random: {(low + high) / 2:.2f} ± {(high - low) / 2:.2f}")
