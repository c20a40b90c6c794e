import json
import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, stats
from support import scene

from oss_perception.similarity.crops import Crops
from oss_perception.similarity.divergence import histogram_jsd, knn_jsd
from oss_perception.similarity.features import crop_features
from oss_perception.similarity.oss import class_weights, compare

CLOUD = np.random.default_rng(0).normal(size=(4000, 3))


def crops(name="set", **counts):
    class_id = np.repeat(np.arange(len(counts)), list(counts.values()))
    features = np.concatenate(
        [np.tile(CLOUD[:10], (count // 10 + 1, 1))[:count] for count in counts.values()]
    )
    return Crops(name, tuple(counts), class_id, features, np.arange(len(class_id)), "labels")


@given(*[st.integers(0, 40)] * 2, *[st.integers(3, 50)] * 2)
def test_features_agree_with_a_direct_dct_and_histogram(left, top, width, height):
    image = scene(left) // 2 + 100
    crop, pixels = image[top : top + height, left : left + width], 96 * 128
    dct = fft.dctn(crop.astype(float), axes=(0, 1), norm="ortho").mean()
    histogram = cv2.calcHist([crop], [0, 1, 2], None, [8] * 3, [0, 256] * 3).mean()
    (features,), _ = crop_features(
        image, np.array([[left, top, left + width, top + height]], float)
    )
    np.testing.assert_allclose(
        np.exp(features), [width / height, dct * pixels**0.5, histogram / pixels], rtol=1e-4
    )


@pytest.mark.parametrize("kind", ["paper", "appearance"])
def test_tiny_crops_are_left_out_and_black_ones_are_finite(kind):
    xyxy = np.array([[0, 0, 2, 9], [0, 0, 3, 3], [200, 0, 300, 9]], float)
    features, usable = crop_features(np.zeros((96, 128, 3), np.uint8), xyxy, kind)
    assert usable.tolist() == [False, True, False] and np.isfinite(features).all()


def test_features_hardly_change_with_the_cameras_resolution():
    small, large = (
        crop_features(scene(0, (96 * k, 128 * k)) // 2 + 100, k * np.array([[10.0, 20, 70, 60]]))[0]
        for k in (2, 6)
    )
    np.testing.assert_allclose(small, large, atol=0.05)


@given(
    st.integers(0, 10**6),
    st.integers(1, 60),
    st.integers(1, 60),
    st.sampled_from([0, 1, 100]),
    st.sampled_from([0, 1]),
    st.sampled_from([3, 4]),
)
def test_the_divergence_is_zero_on_itself_symmetric_and_within_ln_2(
    seed, many, others, gap, spread, dimensions
):
    rng = np.random.default_rng(seed)
    p, q = rng.normal(0, spread, (many, dimensions)), rng.normal(gap, 1, (others, dimensions))
    assert histogram_jsd(p, p) == 0
    assert 0 < histogram_jsd(p, q) <= math.log(2)
    assert histogram_jsd(p, q) == pytest.approx(histogram_jsd(q, p), abs=1e-3)


@pytest.mark.parametrize("estimate", [histogram_jsd, knn_jsd])
@pytest.mark.parametrize("gap", [0.5, 2, 4])
def test_both_estimators_come_near_the_true_divergence_of_two_gaussians(estimate, gap):
    x = np.linspace(-10, 14, 5000)
    p, q = stats.norm.pdf(x), stats.norm.pdf(x, gap)
    expected = (stats.entropy(p, p + q) + stats.entropy(q, p + q)) / 2
    other = np.random.default_rng(1).normal([gap, 0, 0], 1, (4000, 3))
    assert estimate(CLOUD, other) == pytest.approx(expected, abs=0.05)


def test_oss_follows_its_formula_with_beta_and_an_absent_class():
    small, _, large = compare(
        [crops(car=10), crops(car=10), crops(car=20, person=10)], crops(car=40, person=20)
    )
    assert small.oss == pytest.approx((1 / (small.classes["car"].jsd + 40 / 10 / 4 + 0.5) + 0) / 2)
    assert (small.classes["person"].jsd, large.beta) == (None, 3)
    assert large.oss == pytest.approx(
        np.mean([1 / (one.jsd + 3 * 2 / 4 + 0.5) for one in large.classes.values()])
    )


def test_weights_are_inverse_shares_only_past_the_trigger_and_drop_the_rarest():
    assert class_weights(np.array([[50.0, 30, 20]])).tolist() == [1, 1, 1]
    np.testing.assert_allclose(
        class_weights(np.array([[800.0, 100, 59, 40, 1, 0]])), [1.25, 10, 1000 / 59, 25, 0, 0]
    )


@pytest.mark.parametrize("estimator", ["histogram", "knn"])
def test_one_crop_or_none_gives_a_number(estimator):
    found = compare([crops(car=1), crops(bus=5)], crops(car=1), estimator)
    assert found[0].oss == pytest.approx(4 / 3, abs=0.1)
    assert (found[1].oss, found[1].classes_not_in_reference) == (0, ["bus"])


def test_a_subset_is_a_set_that_evaluate_reads_and_similarity_ranks(run, streets, tmp_path):
    run("subset", streets, "--reference", streets, "--share", 0.25, "--tries", 20, "-o", "part")
    run("evaluate", "part", "-o", "out")
    assert json.loads((tmp_path / "out/metrics.json").read_text())["frames"] == 3
    part, whole = json.loads(
        run("similarity", "part", streets, "--reference", streets, "--json", "-o", "oss").out
    )["sets"]
    assert (part["name"], part["drop"], whole["rank"], whole["classes"]["car"]["jsd"]) == (
        "part",
        True,
        1,
        0,
    )
    assert "data:image/svg" in (tmp_path / "oss/report.html").read_text()
    assert (
        "count term"
        in run("similarity", "part", "--reference", streets, "--features", "appearance").out
    )
