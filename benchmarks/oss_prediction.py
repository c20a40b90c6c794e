"""Whether OSS predicts AP better than a count of boxes, among sets of equally many frames.

`oss_prediction.py [SET]` reports on `test` and any further SET, and draws the last of them.
"""

import numpy as np
from campaigns import MEASURES, SEEDS, STRATEGIES, VAL, campaign_runs, sets_to_report_on
from harness import docs_figure, with_margin

from oss_perception.similarity.crops import crops_of
from oss_perception.similarity.oss import compare

runs = campaign_runs()


def table(measure):
    """(seeds, strategies, ...). `measure` takes the rivals of one seed."""
    return np.array([measure([runs[seed, name] for name in STRATEGIES]) for seed in SEEDS])


def oss(features):
    reference = crops_of(VAL, features)

    def of_rivals(rivals):
        sets = [crops_of(run.labelled, features) for run in rivals]
        return [one.oss for one in compare(sets, reference)]

    return table(of_rivals)


def among_rivals(values):
    """A seed's start moves AP and every predictor alike, which says nothing about a choice."""
    return values - values.mean(axis=1, keepdims=True)


def correlation(predictor, ap50):
    """Pearson's r. It has no interval, as the points are only three strategies over again."""
    return np.corrcoef(among_rivals(predictor).ravel(), among_rivals(ap50).ravel())[0, 1]


def measured_on(labelled):
    """(measures, seeds, strategies)."""
    return np.moveaxis(table(lambda rivals: [run.measured_on(labelled) for run in rivals]), -1, 0)


predictors = {
    "number of boxes": table(lambda rivals: [run.boxes for run in rivals]),
    "OSS": oss("paper"),
    "OSS, appearance features": oss("appearance"),
}
for title, labelled in sets_to_report_on().items():
    for measure, ap50 in zip(MEASURES, measured_on(labelled), strict=True):
        print(f"AP50 on {title}, {measure}")
        for name, values in predictors.items():
            r = correlation(values, ap50)
            cost = ap50.max(axis=1) - ap50[np.arange(len(SEEDS)), values.argmax(axis=1)]
            print(
                f"  {name:<25} r {r:.2f}; its first choice wins "
                f"{(cost == 0).sum()} of {len(SEEDS)} seeds, and costs {with_margin(cost)}"
            )
with docs_figure("oss_prediction", panels=len(predictors), size=(8, 3)) as panels:
    for axes, (name, values) in zip(panels, predictors.items(), strict=True):
        for index, strategy in enumerate(STRATEGIES):
            axes.scatter(*(among_rivals(one)[:, index] for one in (values, ap50)), label=strategy)
        axes.set(xlabel=name)
    panels[0].set(ylabel=f"AP50, {measure}")
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
