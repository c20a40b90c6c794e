import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import scene

from oss_perception import Detector
from oss_perception.core import boxes
from oss_perception.core.probability import softmax_entropy
from oss_perception.detector.candidates import to_detections
from oss_perception.detector.letterbox import fitted_size
from oss_perception.detector.model import STARTER, Architecture, Description, PostProcessing
from oss_perception.errors import FrameError, PerceptionError
from oss_perception.io.labels import read_labels


def test_the_starter_finds_the_nearby_cars_of_a_street_that_it_never_saw(detector, streets):
    frame = read_labels(str(streets)).frames[0]
    near = frame.xyxy[(np.array(frame.labels) == "car") & (boxes.areas(frame.xyxy) > 2000)]
    found = detector(frame.read())
    cars = found[np.array(found.labels) == "car"]
    assert len(near) and (boxes.iou(near, cars.xyxy).max(axis=1) > 0.5).all()
    assert found.input_size == detector.input_size and found.precision == "fp32"


def test_boxes_and_sigmas_are_in_the_pixels_of_the_frame(detector, street_images):
    width = detector.input_size[1]
    small = cv2.resize(street_images[0], (width, width * 9 // 16))
    # Two exact halvings give the network the same pixels again.
    one, four = detector(small), detector(small.repeat(4, axis=0).repeat(4, axis=1))
    assert len(one) > 5
    np.testing.assert_allclose(four.xyxy, 4 * one.xyxy, atol=0.01)
    np.testing.assert_allclose(four.sigma, 4 * one.sigma, rtol=1e-4)


def test_a_lower_minimum_score_only_lists_more_boxes(detector, street_images):
    usual, more = (
        detector(street_images[1]),
        Detector(detector.model, detector.backend, 0)(street_images[1]),
    )
    assert len(more) > len(usual) > 0
    for name, values in usual.columns().items():
        np.testing.assert_allclose(getattr(more.above(0.3), name), values, rtol=1e-4, atol=1e-4)


@given(st.integers(1, 900), st.integers(1, 900))
def test_boxes_lie_inside_a_frame_of_any_size(detector, height, width):
    found = detector(scene(height, (height, width)))
    assert (found.xyxy >= 0).all() and (found.xyxy[:, 2:] <= [width, height]).all()
    assert found.frame_size == (height, width) and (found.sigma > 0).all()


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_entropy_agrees_with_scipy(seed, classes):
    logits = np.random.default_rng(seed).normal(0, 4, (5, classes))
    both = np.column_stack([logits, np.zeros(5)]) if classes == 1 else logits
    expected = stats.entropy(special.softmax(both, axis=1), base=2, axis=1)
    np.testing.assert_allclose(softmax_entropy(logits), expected, atol=1e-6)


def test_nms_merges_within_a_class_and_counts_the_support():
    description = Description(
        class_names=("a", "b"), architecture=Architecture(dropout=0, input_size=(128, 128))
    )
    edges = [[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9], [50, 50, 60, 60]]
    logits = special.logit([[0.9, 0.01], [0.6, 0.01], [0.01, 0.5], [0.1, 0.01]])
    rows = np.column_stack([edges, np.ones((4, 5)), logits]).astype(np.float32)
    found = to_detections(rows, description, (256, 256), (128, 128), 0.3)
    assert (found.labels, found.xyxy.tolist()) == (["a", "b"], [[0, 0, 20, 20], [0, 0, 20, 18]])
    np.testing.assert_allclose([found.support, found.scatter], [[1.5, 0.5], [0.08, 0]], atol=1e-6)
    rows[3, -1] = np.nan
    with pytest.raises(FrameError, match="not finite"):
        to_detections(rows, description, (256, 256), (128, 128), 0.3)


def test_merging_weighs_each_edge_by_its_score_over_its_variance():
    description = Description(
        class_names=("a",),
        architecture=Architecture(dropout=0, input_size=(128, 128)),
        post_processing=PostProcessing(merge_iou=0.6),
    )
    edges = np.array([[10, 10, 50, 50], [12, 10, 50, 54], [10, 28, 50, 50]])
    sigma = np.array([[1, 1, 1, 4], [2, 2, 2, 1], [1, 1, 1, 1]])
    score = np.array([0.9, 0.6, 0.5])
    rows = np.column_stack([edges, sigma, np.ones(3), special.logit(score)]).astype(np.float32)
    found = to_detections(rows, description, (128, 128), (128, 128), 0.3)
    expected = np.average(edges[:2], axis=0, weights=score[:2, None] / sigma[:2] ** 2)
    np.testing.assert_allclose(found.xyxy, [expected], rtol=1e-5)


@given(st.integers(100, 4000), st.floats(0.55, 4.5))
def test_the_input_follows_the_camera_with_little_padding_and_no_more_pixels(height, aspect):
    architecture = Architecture(input_size=(576, 1024), follows_camera=True)
    frame_size = (height, round(height * aspect))
    size = architecture.input_size_for(frame_size)
    assert np.prod(size) <= 576 * 1024 and size[0] % 32 == size[1] % 32 == 0
    assert np.prod(fitted_size(frame_size, size)) > 0.82 * 576 * 1024


@pytest.mark.parametrize(
    "frame", [None, np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_a_frame_of_the_wrong_kind_is_named(detector, frame):
    with pytest.raises(FrameError, match="frame of uint8"):
        detector(frame)


def edit_description(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "graph.onnx").write_bytes(b"x"), "don't match the model's fingerprint"),
        (lambda f: (f / "graph.onnx").unlink(), "graph.onnx is missing"),
        (lambda f: (f / "model.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "check_output.npy").write_text(""), "damaged model"),
        (lambda f: edit_description(f, format_version=99), "format version 99"),
        (lambda f: edit_description(f, post_processing={"nms_iou": 0.9}), "fingerprint"),
        (
            lambda f: np.save(f / "check_output.npy", np.load(f / "check_output.npy") * 1.05),
            "disagrees",
        ),
    ],
)
def test_a_damaged_model_is_refused_with_its_cause(tmp_path, damage, cause):
    damage(shutil.copytree(STARTER, tmp_path / "model"))
    with pytest.raises(PerceptionError, match=cause):
        Detector.load(tmp_path / "model")


def test_the_starter_fits_in_twenty_megabytes():
    assert sum(file.stat().st_size for file in STARTER.iterdir()) < 20e6


def test_the_api_loads_no_training_or_ros_library_and_turns_telemetry_off():
    program = (
        "import os, sys, numpy; from oss_perception import Detector, Policy;"
        "Policy.load().apply(Detector.load()(numpy.zeros((9, 9, 3), 'uint8')));"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], "
        "{'torch', 'rclpy', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"


def test_the_log_gives_a_reason_only_for_a_back_end_that_auto_chose(caplog):
    with caplog.at_level("INFO", "oss_perception"):
        Detector.load(backend="onnxruntime")
    assert "Back end: onnxruntime" in caplog.messages
