"""The figures that the README claims for the starter, on data that it never saw."""

import json
from statistics import mean

import pytest
from support import DATA, needs_data

pytestmark = needs_data


def test_the_starter_and_its_policy_keep_their_claims_on_the_test_split(run, tmp_path):
    run("evaluate", f"{DATA}/bdd100k:test", "-o", "out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    ap50 = {name: one["ap50"] for name, one in metrics["average_precision"]["classes"].items()}
    common = ("person", "car", "traffic light", "traffic sign", "truck", "bus")
    assert ap50["car"] >= 0.6 and mean(ap50[name] for name in common) >= 0.35
    assert metrics["overall"]["kept_correct"] >= 0.95 and metrics["overall"]["removed_false"] >= 0.3
    assert all(one["promise"]["verdict"] != "broken" for one in metrics["classes"].values())
    ours, paper, score = metrics["removed_at_same_loss"].values()
    assert ours >= 1.15 * score and ours > paper
    sigma = metrics["calibration"]["sigma"]["calibrated"]
    assert sigma["coverage"] == pytest.approx(0.68, abs=0.05) and sigma["rank_correlation"] >= 0.5
    assert {"weather", "timeofday"} <= metrics["by_attribute"].keys()


def test_the_two_estimators_agree_on_real_sets(run):
    sets = [f"{DATA}/bdd100k:test", f"{DATA}/kitti:val", "--reference", f"{DATA}/bdd100k:val"]
    ours, authors = (
        json.loads(
            run(
                "similarity",
                *sets,
                "--class-map",
                "Pedestrian=person",
                "--json",
                "--estimator",
                name,
            ).out
        )["sets"]
        for name in ("histogram", "knn")
    )
    for one, other in zip(ours, authors, strict=True):
        assert one["oss"] == pytest.approx(other["oss"], rel=0.04)
        assert one["classes"]["car"]["jsd"] == pytest.approx(
            other["classes"]["car"]["jsd"], abs=0.025
        )
