"""The default strategy, the cues from time, the spread of a batch, and rejection."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import START_NS, STEP_NS, observation, scene

from oss_perception.core.detections import Detections
from oss_perception.core.frame import Frame
from oss_perception.io.labels import WRITERS, read_labels
from oss_perception.selection.choose import Request, pick, select
from oss_perception.selection.export import Batch
from oss_perception.selection.guided import NO_GUIDES
from oss_perception.selection.pool import score_pool
from oss_perception.selection.strategies import Strategy
from oss_perception.similarity.scenes import Scenes
from oss_perception.store.cue_finder import CueFinder
from oss_perception.store.cues import Protection, Symptom
from oss_perception.store.miner import Miner, Ranking, frame_id
from oss_perception.store.reader import Store
from oss_perception.store.timelines import Moment
from oss_perception.store.writer import Limits, StoreWriter

CLASSES = ("car", "person", "truck", "bus")
MINUTE = 600


def found(*objects, classes=CLASSES, **columns):
    """Boxes and scores alone, as any detector gives them, from (class, score, left edge)."""
    left = np.array([one[2] for one in objects], np.float32)
    return Detections(
        xyxy=left[:, None] * np.float32([1, 0, 1, 0]) + np.float32([0, 20, 20, 70]),
        class_id=np.array([classes.index(one[0]) for one in objects], np.int32),
        score=np.array([one[1] for one in objects], np.float32),
        class_names=classes,
        source="theirs",
        frame_size=(96, 128),
        **{name: np.array(values) for name, values in columns.items()},
    )


def frame(number, step, image, recording="drive"):
    return Frame(image, str(number), recording, START_NS + number * step * STEP_NS, "/front")


def stills(count, step=MINUTE):
    return [frame(number, step, scene(number)) for number in range(count)]


def video(count):
    return [frame(number, 1, scene(0)) for number in range(count)]


def mine(folder, frames, detections, ranking=None, max_gb=None):
    with closing(StoreWriter(folder, Limits(max_gb=max_gb, min_free_gb=0))) as store:
        miner = Miner(store, ranking or Ranking())
        for pair in zip(frames, detections, strict=True):
            miner.add(*pair)
    return folder


def picks(folder, count, focus=(), spread=True):
    with closing(Store(folder)) as store:
        pool = score_pool([store], Strategy(), 0, focus)
        scenes = Scenes() if spread else None
        return pick(pool, count, np.ones(len(pool.ids), bool), scenes, NO_GUIDES)


def numbers(choices):
    return [int(choice.record.name) for choice in choices]


def prelabels(folder, frames):
    with closing(Store(folder)) as store:
        return [store.prelabelled(store.record(frame_id(one)), "picked") for one in frames]


def test_people_come_first_and_weak_boxes_count(tmp_path):
    detections = [
        found(("car", 0.6, 10)),
        found(("person", 0.6, 10)),
        found(("person", 0.99, 10)),
        found(*(("person", 0.25, left) for left in range(0, 100, 20))),
        found(),
    ]
    choices = picks(mine(tmp_path, stills(5), detections), 5)
    assert numbers(choices) == [3, 1, 0, 2, 4]
    assert choices[0].reason.startswith("person: unsure, at a score of 0.25")
    assert choices[1].cause == ((10, 20, 30, 70), "person") and choices[4].cause is None
    assert prelabels(tmp_path, stills(5))[3].labels == ()


def test_a_policy_decides_which_classes_are_protected(tmp_path):
    ranking = Ranking(protection=Protection(protected=("Car",), unprotected=("person",)))
    mine(tmp_path, stills(2), [found(("person", 0.6, 10)), found(("car", 0.6, 10))], ranking)
    assert numbers(picks(tmp_path, 2)) == [1, 0]


def test_a_rare_class_is_favoured_only_if_the_detector_does_find_it(tmp_path):
    detections = [found(("bus", 0.4, 10)), found(("truck", 0.4, 10)), found(("truck", 0.95, 10))]
    detections += [found(("person", 0.4, 10)), *[found(("car", 0.45, 10))] * 20]
    order = numbers(picks(mine(tmp_path, stills(24), detections), 24))
    assert order[:2] == [3, 1] and order[-1] == 0


def test_a_full_store_keeps_the_frames_whose_only_boxes_are_weak_people(tmp_path):
    weak = found(*(("person", 0.25, left) for left in range(0, 100, 20)))
    detections = [weak if number % 30 == 0 else found(("car", 0.6, 10)) for number in range(150)]
    mine(tmp_path, stills(150), detections, max_gb=0.0005)
    assert len(picks(tmp_path, 150)) < 75
    assert sorted(numbers(picks(tmp_path, 5))) == [0, 30, 60, 90, 120]


def test_frames_stored_without_cues_are_ranked_by_their_boxes(fill):
    folder = fill(range(20))
    with_cues = [(one.record.id, one.reason, one.cause) for one in picks(folder, 20)]
    with closing(sqlite3.connect(folder / "store.sqlite")) as sql, sql:
        sql.execute("UPDATE frames SET cues = '{}' WHERE id % 3")
    assert [(one.record.id, one.reason, one.cause) for one in picks(folder, 20)] == with_cues


@pytest.mark.parametrize(
    "options",
    ["--calibrated", "--raw", "--balanced", "--unbalanced", "--aggregate max", "--pick top"],
)
def test_any_option_of_the_papers_strategies_asks_for_them(run, fill, tmp_path, options):
    run("select", fill(range(3)), "-n", 1, "-o", "batch", *options.split())
    assert Batch.read(tmp_path / "batch/batch.json").request.strategy.score == "entropy"


def test_an_option_that_the_default_score_cannot_heed_is_refused(run, fill):
    options = ["-n", 1, "-o", "batch", "--score", "Failures", "--aggregate", "mean"]
    assert "serves the papers' scores" in run("select", fill([0]), *options, status=1).err
    assert Request.model_validate_json(Request(count=1).model_dump_json()) == Request(count=1)


@pytest.mark.parametrize("names_all_classes", [True, False])
def test_a_gap_in_a_track_is_picked_and_bridged_but_its_end_is_not(tmp_path, names_all_classes):
    nothing = found(classes=CLASSES if names_all_classes else ())
    detections = [found(("person", 0.9, 10 + 2 * number)) for number in range(12)] + [nothing] * 6
    detections[6] = detections[7] = nothing
    choices = picks(mine(tmp_path, video(18), detections), 2, spread=False)
    assert sorted(numbers(choices)) == [6, 7]
    assert choices[0].reason.startswith("person: missed here")
    labelled = prelabels(tmp_path, video(18))
    assert [one.labels for one in labelled] == [("person",)] * 12 + [()] * 6
    assert [one.xyxy[0, 0] for one in labelled[:12]] == list(range(10, 34, 2))


@pytest.mark.parametrize(("left", "late"), [(50, range(5, 15)), (0, [])])
def test_an_object_that_appears_inside_the_frame_was_missed_before(tmp_path, left, late):
    mine(tmp_path, video(20), [found()] * 15 + [found(("person", 0.9, left))] * 5)
    blamed = [one for one in picks(tmp_path, 20, spread=False) if "a moment later" in one.reason]
    assert {*late[1:]} <= {*numbers(blamed)} <= {*late}
    assert not any(one.labels for one in prelabels(tmp_path, video(15)))


def test_a_flicker_is_picked_and_is_no_prelabel(tmp_path):
    detections = [found(("car", 0.9, 10))] * 20
    detections[4] = found(("car", 0.9, 10), ("person", 0.4, 90))
    (choice,) = picks(mine(tmp_path, video(20), detections), 1)
    assert choice.reason.startswith("person: found here, but not before or after")
    assert prelabels(tmp_path, video(20))[4].labels == ("car",)
    with closing(Store(tmp_path)) as store:
        usefulness = store.record(choice.record.id).usefulness
    assert usefulness == pytest.approx(1 + 3 * 0.4**2 * 0.6 + 0.35 * 3 * 0.9**2 * 0.1)


def test_a_full_store_keeps_the_frame_that_turned_out_to_be_a_miss(tmp_path):
    detections = [found(("person", 0.99, 50))] * 12
    detections[6] = found()
    mine(tmp_path, video(12), detections, max_gb=0.0005)
    mine(tmp_path, stills(150)[20:], [found(("person", 0.6, 10))] * 130)
    assert numbers(picks(tmp_path, 1)) == [6]
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as sql:
        candidates = "SELECT name FROM frames WHERE is_candidate ORDER BY usefulness DESC"
        assert sql.execute(candidates).fetchone() == ("6",)
        charged = sql.execute("SELECT bytes FROM pools WHERE name = 'candidates'").fetchone()
        assert charged == sql.execute("SELECT sum(bytes) FROM frames WHERE is_candidate").fetchone()


def test_a_changing_class_is_picked(tmp_path):
    detections = [found(("truck" if number == 8 else "car", 0.9, 10)) for number in range(12)]
    choices = picks(mine(tmp_path, video(12), detections), 1)
    assert numbers(choices) == [8] and "another class" in choices[0].reason


def test_unrelated_images_with_close_stamps_keep_their_own_prelabels(tmp_path):
    detections = [observation(seed)[1] for seed in range(60)]
    labelled = prelabels(mine(tmp_path, stills(60, step=1), detections), stills(60, step=1))
    assert [list(one.labels) for one in labelled] == [one.labels for one in detections]


def test_a_kept_box_that_is_probably_false_is_no_prelabel(tmp_path):
    objects = [("person", 0.1, 40), ("person", 0.35, 10), ("car", 0.35, 90)]
    marked = found(*objects, kept=[False, True, True], risk=[0.9, 0.8, 0.5])
    assert prelabels(mine(tmp_path, stills(1), [marked]), stills(1))[0].labels == ("car",)


def test_mining_with_other_thresholds_replaces_the_prelabels(tmp_path):
    for kept, labels in (([True, True], ("person", "car")), ([True, False], ("person",))):
        marked = found(("person", 0.9, 10), ("car", 0.9, 90), kept=kept, risk=[0.1, 0.2])
        assert prelabels(mine(tmp_path, stills(1), [marked]), stills(1))[0].labels == labels


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), max_size=25), st.sampled_from([1, 3]))
def test_just_the_frames_between_two_sightings_are_gaps(is_seen, frames_a_step):
    is_seen = [True] * 4 + is_seen
    finder = CueFinder(0.3, Protection())
    cues = {}
    for number, seen in enumerate(is_seen):
        detections = found(("person", 0.95, 50)) if seen else found()
        judged = finder.judge(detections, number, Moment(0, number * STEP_NS // frames_a_step), 1)
        cues |= {number: judged.cues, **judged.revised}
    gaps = {number for number, one in cues.items() if Symptom.GAP in one.suspects["symptom"]}
    seen = np.flatnonzero(is_seen)
    between = [set(range(start + 1, end)) for start, end in pairwise(seen)]
    assert gaps <= set().union(*between)
    assert all(gap <= gaps for gap in between if len(gap) < 9)


def test_one_object_does_not_fill_a_batch(tmp_path):
    """A truck is followed for a minute of ever new scenes. Elsewhere, the cars are less unsure."""
    followed = [frame(number, 3, scene(number)) for number in range(200)]
    mine(tmp_path, followed, [found(("truck", 0.65, 50))] * 200)
    elsewhere = [frame(number, MINUTE, scene(number)) for number in range(200, 210)]
    mine(tmp_path, elsewhere, [found(("truck", 0.4, 50))] * 10)
    assert max(numbers(picks(tmp_path, 6, spread=False))) < 200
    assert sum(number < 200 for number in numbers(picks(tmp_path, 6))) == 1


def test_the_picks_do_not_repeat_the_object_of_a_kept_moment(tmp_path):
    followed = [frame(number, 3, scene(number)) for number in range(20)]
    mine(tmp_path, followed, [found(("truck", 0.65, 50))] * 20)
    mine(tmp_path, [frame(20, 5, scene(20), "other")], [found(("truck", 0.4, 50))])
    with closing(StoreWriter(tmp_path, Limits(min_free_gb=0))) as store:
        record = store.record(frame_id(followed[0]))
        store.keep(record, store.source(record.source), store.jpeg(record.id), "takeover")
        assert numbers(select([store], Request(count=2, random_share=0))) == [0, 20]


def test_one_place_does_not_fill_a_batch(tmp_path):
    crossing = [frame(number, 10, scene(number)) for number in range(9)]
    frames = crossing + stills(15)[9:]
    detections = [found(*[("person", 0.6, 10)] * (3 if number < 9 else 2)) for number in range(15)]
    assert sum(number < 9 for number in numbers(picks(mine(tmp_path, frames, detections), 6))) == 1


@pytest.mark.parametrize("step", [0, 1])
def test_the_next_frames_of_a_rejected_one_stay_out_with_or_without_stamps(run, tmp_path, step):
    """The frames share about half of their edges, so only their times make them near-duplicates."""
    images = [cv2.addWeighted(scene(0), 0.5, scene(number), 0.5, 0) for number in range(1, 9)]
    frames = [replace(frame(number, 1, one), topic="") for number, one in enumerate(images)]
    frames = [replace(one, stamp_ns=one.stamp_ns * step) for one in frames]
    mine(tmp_path / "store", frames, [found(("person", 0.6, 10))] * 8)
    run("select", "store", "-n", 1, "-o", "old")
    options = ["--store", "store", "-o", "new"]
    assert "no frame is left" in run("reject", "old", 1, *options, status=1).err


def manifest(folder):
    return json.loads((folder / "batch.json").read_text())["frames"]


@pytest.mark.parametrize("score", ["failures", "entropy"])
def test_focus_picks_for_its_classes_alone(run, fill, tmp_path, score):
    options = [fill(range(12)), "-n", 12, "--random-share", 0, "--score", score, "-o", "batch"]
    assert "classes are: car, person" in run("select", *options, "--focus", "cat", status=1).err
    run("select", *options, "--focus", "Car")
    with_cars = {f"drive#{seed}" for seed in range(12) if "car" in observation(seed)[1].labels}
    assert {one["frame"] for one in manifest(tmp_path / "batch")} == with_cars
    assert {one["cause"][1] for one in manifest(tmp_path / "batch")} == {"car"}
    assert len(with_cars) < 12


@pytest.fixture
def three_recordings(tmp_path):
    """The earlier a frame, the more it is worth."""
    frames = [replace(one, recording="abc"[int(one.name) // 6]) for one in stills(18, step=5)]
    detections = [found(("person", 0.65 - number / 100, 10)) for number in range(18)]
    return mine(tmp_path / "store", frames, detections)


@pytest.mark.parametrize("score", ["failures", "random"])
def test_no_recording_gives_more_than_its_most(run, three_recordings, tmp_path, score):
    options = ["-n", 9, "--max-per-recording", 2, "--score", score, "-o", "batch"]
    assert "only 6" in run("select", three_recordings, *options).err
    recordings = Counter(one["recording"] for one in manifest(tmp_path / "batch"))
    assert recordings == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("name", ["/data/{day}/data#{number}", "/data/{day}/data/{number}.jpg"])
def test_recordings_of_one_name_each_have_their_own_most(run, tmp_path, name):
    frames = [
        replace(one, recording="data", name=name.format(day="ab"[number // 4], number=number))
        for number, one in enumerate(stills(8, step=5))
    ]
    mine(tmp_path / "store", frames, [found(("person", 0.6, 10))] * 8)
    options = ["-n", 8, "--max-per-recording", 2, "--random-share", 0, "-o", "batch"]
    assert "taken under --max-per-recording" in run("select", "store", *options).err
    days = Counter(one["frame"].split("/")[2] for one in manifest(tmp_path / "batch"))
    assert days == {"a": 2, "b": 2}


def test_rejected_frames_are_replaced_and_never_come_back(run, three_recordings, tmp_path):
    options = ["-n", 4, "--max-per-recording", 2, "--format", "yolo", "--random-share", 0]
    run("select", "store", *options, "-o", "old")
    old = manifest(tmp_path / "old")
    run("reject", "old", 3, f"old/images/{old[3]['file']}", "--store", "store", "-o", "new")
    new = manifest(tmp_path / "new")
    assert manifest(tmp_path / "old") == old and new[:2] == old[:2]
    assert [one["frame"] for one in (*old, *new[2:])] == ["0", "6", "12", "1", "7", "13"]
    assert len(read_labels("new").frames) == 4 and (tmp_path / "new/data.yaml").is_file()
    run("select", "store", "-n", 18, "--reexport", "--keep-duplicates", "-o", "all")
    assert {int(one["frame"]) for one in manifest(tmp_path / "all")} == {*range(18)} - {1, 12}
    assert len(stored_frames(three_recordings)) == 16


def stored_frames(folder):
    with closing(Store(folder)) as store:
        return store.as_set().frames


def test_a_frame_is_rejected_by_its_own_name_and_never_by_the_number_in_that(run, tmp_path):
    frames = [
        replace(one, recording="ab"[number // 4], name=f"{'ab'[number // 4]}/{number % 4:06d}.jpg")
        for number, one in enumerate(stills(6, step=5))
    ]
    mine(tmp_path / "store", frames, [found(("person", 0.6, 10))] * 6)
    run("select", "store", "-n", 6, "--random-share", 0, "-o", "old")
    options = ["--store", "store", "-o", "new"]
    assert "more than one" in run("reject", "old", "000001.jpg", *options, status=1).err
    assert "no frame" in run("reject", "old", "000005.jpg", *options, status=1).err
    assert "b/000001.jpg" in (tmp_path / "old/batch.html").read_text()
    run("reject", "old", "b/000001.jpg", "000003.jpg", *options)
    left = {one["frame"] for one in manifest(tmp_path / "new")}
    assert left == {"a/000000.jpg", "a/000001.jpg", "a/000002.jpg", "b/000000.jpg"}


@pytest.mark.parametrize("label_format", WRITERS)
def test_rejecting_loses_no_frame_that_a_full_store_has_given_up(run, fill, tmp_path, label_format):
    store = fill(range(30), max_gb=0.0004)
    run("select", store, "-n", 6, "--random-share", 0, "--format", label_format, "-o", "old")
    fill(range(30, 150))
    old = read_labels("old").frames
    assert len({one.name for one in old} - {one.name for one in stored_frames(store)}) > 2
    run("reject", "old", 1, "--store", store, "-o", "new")
    assert manifest(tmp_path / "new")[1:] == manifest(tmp_path / "old")[1:]
    new = {one.stem: one for one in read_labels("new").frames}
    staying = [one for one in old if one.stem in new]
    assert len(new) == 6 and len(staying) == 5
    for before in staying:
        after = new[before.stem]
        assert after.labels_digest() == before.labels_digest() and not after.reviewed
        assert after.image.read_bytes() == before.image.read_bytes()


def test_only_a_batch_s_own_picks_can_be_rejected(run, fill, tmp_path):
    run("select", fill(range(200)), "-n", 10, "-o", "old")
    for frame, store, message in (
        (10, "store", "only picks can be rejected"),
        (11, "store", "a number from 1 to 10"),
        (1, fill(range(3), "other"), "not from these stores"),
    ):
        assert message in run("reject", "old", frame, "--store", store, "-o", "new", status=1).err
    assert not (tmp_path / "new").exists()
