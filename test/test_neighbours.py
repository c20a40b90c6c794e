"""Frames next to those that a model or a policy has seen are no test of it."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from drives import NAMINGS, Picture, faintly_following, panning, renamed, simulate
from support import DATA, needs_data, scene, write_coco_results

from oss_perception import Policy
from oss_perception.datasets.appearance import Appearances, nearest_bits, training_digests
from oss_perception.datasets.screening import NoFramesLeft, Screened
from oss_perception.detector.model import Model
from oss_perception.io.labelled import LabelledFrame, LabelledSet, box_array
from oss_perception.io.labels import coco
from oss_perception.io.provenance import Provenance

SUMMARY = Policy.load().summary


def remaining(frames, seen):
    """The names of those that a policy fitted on `seen` may be tested on."""
    summary = SUMMARY.model_copy(update={"frame_ids": Appearances().frame_ids(seen)})
    try:
        screened = Screened(LabelledSet("test", (), frames)).without_fitted(summary)
    except NoFramesLeft:
        return []
    return [frame.name for frame in screened.labelled.frames]


def frames_of(names, images=None, **fields):
    images = [None] * len(names) if images is None else map(Picture, images)
    return [
        LabelledFrame(name, box_array(), (), image, **fields)
        for name, image in zip(names, images, strict=True)
    ]


def names_of(frames):
    return [frame.name for frame in frames]


@pytest.mark.parametrize("naming", [name for name in NAMINGS if name != "batch"])
def test_a_split_by_frame_leaves_nothing_and_a_split_by_drive_all(naming):
    rng = np.random.default_rng(0)
    frames = renamed(rng, simulate(rng, 4, 30)[0], 30, naming).frames
    is_seen = np.arange(120) % 3 == rng.integers(3, size=40).repeat(3)
    seen = [frames[row] for row in np.flatnonzero(is_seen)]
    assert remaining([frames[row] for row in np.flatnonzero(~is_seen)], seen) == []
    # Where only their numbers tell of frames, the next fifty may be of the same drive.
    apart = frames[109 if naming == "numbered, no images" else 60 :]
    assert remaining(frames[60:], frames[:60]) == names_of(apart)


def test_of_one_drive_only_five_seconds_are_lost():
    stamped = frames_of([f"{1_700_000_000 + second}.000.jpg" for second in range(20)])
    assert remaining(stamped[10:], stamped[:10]) == names_of(stamped[14:])
    video = frames_of([f"{number}.jpg" for number in range(80)], sequence="clip")
    video = [replace(frame, number=number) for number, frame in enumerate(video)]
    assert remaining(video[10:], video[:10]) == names_of(video[59:])


def test_the_warning_does_not_blame_time_alone():
    stamped = frames_of([f"{1_700_000_000 + second}.000.jpg" for second in (0, 1, 60)])
    summary = SUMMARY.model_copy(update={"frame_ids": Appearances().frame_ids(stamped[:1])})
    (note,) = Screened(LabelledSet("test", (), stamped[1:])).without_fitted(summary).notes
    assert "1 of 2 frames that look like or were taken within seconds" in note


def test_a_stated_drive_with_no_order_is_lost_whole():
    frames = frames_of(["000017.png", "004711.png"], attributes={"drive": "a"})
    other = frames_of(["000018.png"], attributes={"drive": "b"})
    assert remaining([frames[1], *other], frames[:1]) == ["000018.png"]


@pytest.mark.parametrize(
    "pattern", ["{:06d}.jpg", "frame_{:04d}.jpg", "day_{:03d}.jpg", "video_{:04d}.jpg"]
)
def test_numbered_stills_are_no_neighbours_but_a_video_at_a_frame_a_second_is(pattern):
    names = [pattern.format(number) for number in range(160)]
    stills = frames_of(names, map(scene, range(160)))
    assert remaining(stills[::2], stills[1::2]) == names[::2]
    video = frames_of(names, faintly_following(np.random.default_rng(0), 160))
    assert remaining(video[::2], video[1::2]) == []


def test_a_bonnet_makes_no_neighbours_of_unrelated_frames():
    """The scenes are dark, so the bright bonnet decides most bits of their hashes."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 80, (300, 18, 32, 1), np.uint8).repeat(3, 3).repeat(4, 1).repeat(4, 2)
    for image in images:
        cv2.ellipse(image, (55, 75), (80, 25), 4, 0, 360, (220, 220, 220), -1)
        cv2.rectangle(image, (90, 0), (120, 11), (160, 160, 160), -1)
    frames = frames_of(["frame.jpg"] * 300, images)
    hashes = Appearances().hashes(frames)
    assert np.median(nearest_bits(hashes[100:], hashes[:100])) < 60
    assert len(remaining(frames[100:], frames[:100])) > 190


@pytest.mark.parametrize("fields", [{}, {"attributes": {"video_id": "1"}}])
def test_two_sets_may_give_the_same_names_to_other_frames(fields):
    names = [f"video_{number:04d}.jpg" for number in range(30)]
    seen = frames_of(names, map(scene, range(30)), **fields)
    assert remaining(frames_of(names, map(scene, range(30, 60)), **fields), seen) == names


def test_a_model_knows_the_neighbours_of_its_frames_by_place_or_else_by_pixels():
    def untrained(frames, records):
        model = Model.open().description.model_copy(update={"trained_frame_digests": records})
        return names_of(
            Screened(LabelledSet("val", (), frames)).without_trained(model).labelled.frames
        )

    clip = frames_of([f"clip_{number}.jpg" for number in (1, 9, 99)], map(scene, range(3)))
    assert untrained(clip[1:], training_digests(clip[:1])) == ["clip_99.jpg"]
    views = frames_of(
        ["a.jpg", "b.jpg", "c.jpg"], [*panning(np.random.default_rng(0), 2, step=3), scene(0)]
    )
    assert untrained(views[1:], training_digests(views[:1])) == ["c.jpg"]

    # A store has kept its reserved driving apart, however alike a long wait looks.
    roles = [("picked", 0), ("fit", 60), ("test", 1)]
    names = [
        Provenance(
            role, "a" * 8, "b" * 6, (1_700_000_000 + second) * 10**9, "drive", ""
        ).file_name()
        for role, second in roles
    ]
    batch = frames_of(names, [views[0].image.image, views[1].image.image, scene(0)])
    assert untrained(batch[1:], training_digests(batch[:1])) == names[1:2]


def test_evaluate_gives_no_verdict_on_the_other_half_of_the_same_videos(run, tmp_path):
    rng = np.random.default_rng(0)
    labelled, found = simulate(rng, 20, 10)
    frames = renamed(rng, labelled, 10, "prefix").frames
    for name, half in (("val", slice(0, None, 2)), ("test", slice(1, None, 2))):
        (tmp_path / name).mkdir()
        own = [replace(frame, size=(720, 1280)) for frame in frames[half]]
        coco.write(labelled.with_frames(own), tmp_path / name)
        write_coco_results(tmp_path / f"{name}.json", found[half])
    run("fit", "val", "--detections", "val.json", "--keep-correct", 0.9)
    test = ["test", "--detections", "test.json", "--policy", "policy.json", "-o", "out"]
    out = run("evaluate", *test, "--require", "car.recall>=0.1", status=3).out
    assert "No verdict" in out and "neighbours" in out and "held" not in out
    assert json.loads((tmp_path / "out/metrics.json").read_text())["fitted_on_these_frames"]


@needs_data
def test_real_video_is_known_by_its_pixels_alone_and_real_stills_are_not_taken_for_it():
    def nameless(paths):
        images = [cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8) for path in paths]
        return frames_of(["frame.jpg"] * len(images), images)

    drive = nameless(sorted((DATA / "kitti_drive").rglob("*.jpg")))
    assert remaining(drive[1::2], drive[::2]) == []
    stills = nameless(sorted((DATA / "bdd100k/images/val").iterdir())[:200])
    assert len(remaining(stills[100:], stills[:100])) == 100
