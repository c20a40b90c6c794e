"""The labelling loop and campaigns, which train."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import yaml
from support import DATA, needs_data

from oss_perception import Policy
from oss_perception.datasets.appearance import training_digests
from oss_perception.detector.model import Model
from oss_perception.io.labelled import file_stem
from oss_perception.io.labels import coco, cvat, read_labels
from oss_perception.store.miner import Miner
from oss_perception.workflows.campaign.run import Campaign

QUICK = {
    "init": "starter",
    "epochs": 0.5,
    "batch_size": 2,
    "learning_rate": 1e-5,
    "frozen_stages": 7,
}


@needs_data
def test_the_loop_closes_on_real_files(run, tmp_path):
    truth = {frame.stem: frame for frame in read_labels(f"{DATA}/bdd100k:test").frames[:60]}
    drives = [f"drive_{number}" for number in range(60)]
    for drive, frame in zip(drives, truth.values(), strict=True):
        (tmp_path / drive).mkdir()
        (tmp_path / drive / frame.name).symlink_to(frame.image)
    run("mine", *drives, "--store", "store", "--min-free-gb", 0)
    run("select", "store", "-n", 30, "--random-share", 0.6, "-o", "batch", "--format", "cvat")

    # The set's true labels stand in for the review, and come back without the batch's manifest.
    exported = {
        one["file"]: one
        for one in json.loads((tmp_path / "batch/batch.json").read_text())["frames"]
    }
    batch = read_labels("batch")
    reviewed = [
        replace(truth[file_stem(exported[frame.name]["frame"])], name=frame.name)
        for frame in batch.frames
    ]
    shutil.copytree("batch/images", "reviewed/images")
    cvat.write(batch.with_frames(reviewed), tmp_path / "reviewed")
    for frame in read_labels("reviewed").frames:
        assert frame.provenance.recording == exported[frame.name]["recording"]

    roles = Counter(one["role"] for one in exported.values())
    assert roles["fit"] >= 6 and roles["test"] >= 3 and roles.total() == 30

    options = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    trained = run("train", "reviewed", "-o", "model", *options)
    assert f"left out {30 - roles['picked']} of 30 frames of a batch's random share" in trained.err
    model = Model.open(tmp_path / "model").description
    starter = Model.open().description
    picked = training_digests(one for one in batch.frames if one.name.startswith("picked-"))
    assert set(model.trained_frame_digests) - set(starter.trained_frame_digests) == set(picked)
    assert model.notices == starter.notices
    assert "non-commercial" in (tmp_path / "model/README.md").read_text()

    fitted = run("fit", "reviewed", "--model", "model", "--keep-correct", 0.7)
    assert f"left out {roles['picked']} of 30 frames that were picked" in fitted.err
    policy = Policy.load(tmp_path / "model")
    to_fit = batch.with_frames(one for one in batch.frames if one.name.startswith("random-fit-"))
    assert policy.summary.frames_digest == to_fit.frames_digest()
    assert policy.source == model.fingerprint and policy.rule_for("car").threshold is not None

    run("evaluate", "reviewed", "--model", "model", "-o", "report")
    assert json.loads((tmp_path / "report/metrics.json").read_text())["frames"] == roles["test"]
    compared = json.loads(run("similarity", "reviewed", "--reference", "reviewed", "--json").out)
    assert compared["sets"][0]["basis"] == "labels"


@needs_data
def test_frames_that_the_model_was_trained_on_are_left_out_under_any_name(run, tmp_path):
    frame = read_labels(f"{DATA}/bdd100k:train").frames[0]
    (tmp_path / "set").mkdir()
    shutil.copy(frame.image, tmp_path / "set/renamed.jpg")
    cvat.write(
        read_labels(f"{DATA}/bdd100k:val").with_frames([replace(frame, name="renamed.jpg")]),
        tmp_path / "set",
    )
    assert (
        "only frames that the model was trained on"
        in run("evaluate", "set", "-o", "out", status=1).err
    )


def test_a_campaign_resumes_after_a_kill_and_trains_only_what_oss_keeps(
    run, streets, tmp_path, monkeypatch
):
    run(
        "subset", streets, "--reference", streets, "--share", 0.25, "--tries", 1, "-o", "validation"
    )
    plan = {
        "pool": str(streets),
        "validation": "validation",
        "rounds": 1,
        "start_share": 0.25,
        "round_share": 0.25,
        "strategies": {"random": {"score": "random"}, "default": None, "guided": {"pick": "oss"}},
        "drop": {"round": 1, "keep": 2},
        "train": QUICK | {"input_size": [256, 384]},
        "fine_tune_steps": 1,
    }
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    mined = []
    add = Miner.add
    monkeypatch.setattr(Miner, "add", lambda *frame: mined.append(add(*frame)))
    with monkeypatch.context() as killed:
        killed.setattr(Campaign, "_rank", lambda *_: exit(137))
        run("campaign", "plan.yaml", status=137)
    resumed = run("campaign", "plan.yaml").err
    assert "Round 0" not in resumed and resumed.count("Round 1") == 2
    assert resumed.count("round0-start/weights") == 2 and resumed.count("step 0 of 1\n") == 2
    # The pool's seven unlabelled frames, once for all three strategies.
    assert len(mined) == 7

    results = json.loads((tmp_path / "campaign/results.json").read_text())
    start, *steps = results["steps"]
    (dropped,) = (step for step in steps if step["dropped"])
    assert dropped["oss"] == min(step["oss"] for step in steps) and dropped["ap50"] is None
    assert start["ap50"] > 0.1 and [step["frames"] for step in results["steps"]] == [2, 4, 4, 4]
    assert results["training_seconds_saved"] == pytest.approx(
        sum(step["training_seconds"] for step in steps) / 2
    )
    assert len(list((tmp_path / "campaign/models").iterdir())) == 3
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan | {"seed": 1}))
    assert "another plan" in run("campaign", "plan.yaml", status=1).err


def test_a_campaign_carries_its_first_model_through_the_rounds(run, streets, tmp_path, monkeypatch):
    whole = read_labels(str(streets))
    names = ("van", *whole.class_names)
    vans = [
        replace(frame, labels=tuple("van" if one == "car" else one for one in frame.labels))
        for frame in whole.frames
    ]
    for name, frames in (("pool", vans[:8]), ("validation", vans[8:])):
        (tmp_path / name).mkdir()
        (tmp_path / name / "images").symlink_to(streets / "images")
        coco.write(replace(whole, class_names=names, frames=frames), tmp_path / name)
    plan = {
        "pool": "pool",
        "validation": "validation",
        "rounds": 1,
        "start_share": 0.25,
        "round_share": 0.25,
        "strategies": {"default": None},
        "min_score": 0.5,
        "train": QUICK | {"input_size": [256, 384], "int8": False, "class_map": [["van", "car"]]},
        "fine_tune_steps": 1,
    }
    mined = []
    add = Miner.add
    monkeypatch.setattr(Miner, "add", lambda *given: mined.extend(given[2].score) or add(*given))
    for rounds in (1, 2):
        (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan | {"rounds": rounds}))
        log = run("campaign", "plan.yaml").err
    assert "Round 1" not in log and "round1-default/weights" in log
    assert min(mined) < 0.3
    last = tmp_path / "campaign/models/round2-default"
    assert "van" not in Model.open(last).description.class_names
    steps = json.loads((tmp_path / "campaign/results.json").read_text())["steps"]
    assert [step["class_ap50"]["car"] > 0.3 for step in steps] == [True] * 3

    seen = {"pool": "validation", "validation": "pool", "train": {"init": str(last)}}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan | seen | {"output": "next"}))
    monkeypatch.setattr(Campaign, "run", lambda _: exit(137))
    log = run("campaign", "plan.yaml", status=137).err
    assert f"{steps[-1]['frames']} of 8 frames that the model was trained on" in log
