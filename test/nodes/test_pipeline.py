import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import (
    DATA,
    ENCODINGS,
    START_NS,
    healthy_scene,
    image_message,
    needs_data,
    read_lines,
    simulate_drives,
    write_bag,
)

pytest.importorskip("oss_perception.msg")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from oss_perception.msg import FrameStatus
from oss_perception.srv import ExportBatch, LoadPolicy
from rcl_interfaces.srv import DescribeParameters
from rig import ERROR, WARNING
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Float32, String
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from oss_perception import Detector, Policy
from oss_perception.core import boxes
from oss_perception.datasets.matching import match
from oss_perception.filtering.policy import Budget
from oss_perception.fitting.fit import fit_policy
from oss_perception.io.detection_messages.own import from_message
from oss_perception.io.images import decode_image
from oss_perception.io.recordings import open_recording
from oss_perception.io.stamps import to_ns
from oss_perception.nodes.launching.environment import MISCONFIGURED
from oss_perception.nodes.parameters import DetectorParameters
from oss_perception.playback.replay import Replay
from oss_perception.store.reader import Store
from oss_perception.tracking.tracker import WEAKEST_SCORE

ALL = ("detector", "filter", "logger")


def edges(array):
    rows = [
        (d.bbox.center.position.x, d.bbox.center.position.y, d.bbox.size_x / 2, d.bbox.size_y / 2)
        for d in array.detections
    ]
    return np.array([[x - w, y - h, x + w, y + h] for x, y, w, h in rows]).reshape(-1, 4)


def strongest(detections):
    """The three best boxes, which any model should find again in a slightly changed image."""
    return detections[np.argsort(-detections.score)[:3]]


def strict_policy():
    """The starter's, changed to discard every box."""
    starter = Policy.load()
    every = {"threshold": 0.0, "cue_ranges": {}}
    rules = tuple(rule.model_copy(update=every) for rule in starter.classes)
    return starter.model_copy(update={"classes": rules})


def stored(rig):
    with closing(Store(rig.store)) as store:
        return store.summary()["frames"]


def test_planning_gets_the_apis_boxes_with_the_images_header_and_their_variances(
    rig, street_images, streets
):
    policy = Policy.load()
    with_weak = Detector.load(backend="onnxruntime", min_score=WEAKEST_SCORE)
    rig.start("detector", "filter", lockstep=True)
    rig.start("logger", lockstep=True, reference=str(streets))
    rig.listen("detections", "detections_all", "logged", "overlay")
    rig.listen("oss", kind=Float32)
    rig.listen("latency_ms", kind=Float32)
    camera = rig.camera(listeners=2)
    discarded = 0
    covered = 0
    for number, image in enumerate(street_images, 1):
        rig.step(camera, image_message(image, stamp := time.time_ns()), "logged")
        rig.wait(
            lambda n=number: len(rig.heard["detections"]) == len(rig.heard["detections_all"]) == n
        )
        array = rig.heard["detections"][-1]
        marked = policy.mark(with_weak(image)).above(policy.min_score)
        kept, results = marked[marked.kept], [one.results[0] for one in array.detections]
        assert (to_ns(array.header.stamp), array.header.frame_id) == (stamp, "front")
        assert [result.hypothesis.class_id for result in results] == kept.labels
        np.testing.assert_allclose(edges(array), kept.xyxy, atol=1e-2)
        np.testing.assert_allclose(
            [result.hypothesis.score for result in results], 1 - kept.risk, atol=1e-4
        )
        left, top, right, bottom = kept.calibrated_sigma.T**2
        variances = np.array([result.pose.covariance[[0, 7, 14, 21]] for result in results]).T
        np.testing.assert_allclose(
            variances,
            [(left + right) / 4, (top + bottom) / 4, left + right, top + bottom],
            rtol=1e-3,
        )
        np.testing.assert_allclose(edges(rig.heard["detections_all"][-1]), marked.xyxy, atol=1e-2)
        discarded += len(marked) - len(kept)
        covered += len(marked)
    assert (
        discarded and rig.heard["oss"][0].data > 0 and 0 < rig.heard["latency_ms"][-1].data < 5000
    )
    assert (
        rig.heard["overlay"][-1].width == 1280
        and bytes(rig.heard["overlay"][0].data) != street_images[0].tobytes()
    )
    assert "discarded car" in rig.status("filter: image", lambda s: s["processed"] == "12")
    assert float(rig.status("logger: image", lambda s: s["processed"] == "12")["store_fill"]) > 0
    assert rig.call(Trigger, "logger/flush").success and stored(rig) == 12
    # The tracker's weak boxes are not stored.
    with closing(Store(rig.store)) as store:
        (chunk,) = store.objects()
        assert sum(len(chunk.source.unpack(one)) for one in chunk.objects) == covered
    request = {"folder": str(rig.store.parent / "batch"), "count": 1}
    assert rig.call(ExportBatch, "logger/export", **request).success
    assert len(list((rig.store.parent / "batch/images").iterdir())) == 1
    assert "already exists" in rig.call(ExportBatch, "logger/export", **request).message


def test_the_stand_in_vision_msgs_has_the_real_type_hash(rig):
    rig.node.create_publisher(Detection2DArray, "hashed", 1)
    (info,) = rig.node.get_publishers_info_by_topic(f"{rig.namespace}/hashed")
    assert (
        bytes(info.topic_type_hash.value).hex()
        == "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"
    )


def test_every_encoding_and_a_change_of_size_give_the_same_confident_detections(
    rig, detector, street_images
):
    rig.start("detector", image_topics=["image", "packed"], frozen_check=False)
    for name in ("image", "packed"):
        rig.listen("raw", prefix=f"perception/{name}")
    raw, packed, image = (
        rig.camera(),
        rig.camera("packed", compressed=True, reliable=False),
        street_images[0],
    )
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    cases = [(raw, "image", one, 1) for one in ENCODINGS] + [
        (packed, "packed", one, 1) for one in ("jpeg", "png")
    ]
    for camera, name, encoding, zoom in [*cases, (raw, "image", "bgr8", 1.5)]:
        message = image_message(
            cv2.resize(image, None, fx=zoom, fy=zoom), 0, encoding, padding=4, big=True
        )
        found = from_message(rig.step(camera, message, f"perception/{name}/raw"))
        confident = strongest(detector(grey if "mono" in encoding else image))
        assert (
            len(confident)
            and (boxes.iou(confident.xyxy * zoom, found.xyxy).max(axis=1) > 0.7).all()
        ), encoding


def test_a_bad_frame_gives_no_message_but_an_error_and_the_node_lives_on(rig, street_images):
    rig.start("detector", "filter", lockstep=True)
    rig.listen("frames", "detections", "marked")
    camera, good = rig.camera(), image_message(healthy_scene(0))
    bad = {
        "too few": replace(good, data=good.data[:9]),
        "depth image": replace(good, encoding="32FC1"),
    }
    for cause, message in bad.items():
        status = rig.step(camera, message)
        assert status.outcome == "refused" and cause in status.reason
    failing = rig.status("detector: image", lambda s: s["level"] == ERROR)
    assert failing["backend"].startswith(("onnxruntime", "tensorrt"))
    rig.step(camera, image_message(street_images[0]), "detections")
    assert len(rig.heard["detections"]) == 1


def test_a_simulator_may_repeat_its_image_and_a_stated_bit_depth_holds(rig, street_images):
    rig.start("detector", model="", watch_only=True, frozen_check=False, bit_depth=16)
    rig.listen("frames")
    camera = rig.camera()
    still = street_images[0]
    states = {rig.step(camera, image_message(still, n * 10**9)).camera for n in range(1, 5)}
    assert states == {"ok"}
    # An estimate would take these for 8 bits. As the lowest of 16 they are black.
    words = still.astype("<u2").view(np.uint8).ravel()
    dark = replace(image_message(still), encoding="bgr16", step=6 * still.shape[1], data=words)
    assert rig.step(camera, dark).camera == "blind"


def accounts_for(published):
    return lambda status: (
        published == sum(int(status[outcome]) for outcome in ("processed", "skipped", "refused"))
    )


def test_under_overload_every_frame_is_accounted_for_and_no_camera_starves(rig):
    rig.start("detector", image_topics=["left", "right"])
    topics = [f"perception/{name}/frames" for name in ("left", "right")]
    for topic in topics:
        rig.listen("frames", prefix=topic.removesuffix("/frames"))
    left, right = rig.camera("left"), rig.camera("right")
    # A gap shows only after a first frame, and a flood may overtake the end of discovery.
    for camera, topic in zip((left, right), topics, strict=True):
        rig.step(camera, image_message(healthy_scene(0), START_NS), topic)
    for number in range(1, 150):
        for camera in (left, right):
            camera(image_message(healthy_scene(number), START_NS + number))
        rig.spin_until(time.monotonic() + 0.008)
    counts = [rig.status(f"detector: {name}", accounts_for(150)) for name in ("left", "right")]
    processed, skipped = ([int(one[key]) for one in counts] for key in ("processed", "skipped"))
    assert abs(processed[0] - processed[1]) <= 2 and min(skipped) > 0
    for topic in topics:
        rig.wait(lambda topic=topic: rig.heard[topic][-1].outcome == "processed")
        assert to_ns(rig.heard[topic][-1].header.stamp) == START_NS + 149


def test_frames_that_a_stalled_node_never_got_count_as_skipped(rig):
    rig.start("detector", model="", watch_only=True)
    rig.listen("frames")
    camera, process = rig.camera(), rig.processes["detector"].process
    rig.step(camera, image_message(healthy_scene(0)))
    process.send_signal(signal.SIGSTOP)
    for number in range(40):
        camera(image_message(healthy_scene(number)))
    process.send_signal(signal.SIGCONT)
    status = rig.status("detector: image", accounts_for(41))
    assert len(rig.heard["frames"]) + int(status["never_arrived"]) == 41 > len(rig.heard["frames"])


def test_stamps_that_are_zero_or_jump_back_pair_each_image_with_its_own_boxes(
    rig, detector, street_images
):
    rig.start(*ALL, lockstep=True, use_sim_time=True)
    rig.listen("logged")
    rig.listen("latency_ms", kind=Float32)
    clock, camera = rig.node.create_publisher(Clock, "/clock", 1), rig.camera(listeners=2)
    rig.wait(lambda: clock.get_subscription_count() == 3)
    now = Clock()
    now.clock.sec, now.clock.nanosec = 100, 250_000_000
    clock.publish(now)
    rig.status("filter: image", lambda s: True)
    for image, seconds in zip(street_images, [100, 7, 0, 0, 100], strict=False):
        camera(image_message(np.zeros_like(image), seconds * 10**9))
        rig.step(camera, image_message(image, seconds * 10**9), "logged")
    assert rig.heard["latency_ms"][0].data == 250
    with closing(Store(rig.store)) as store:
        (chunk,) = store.objects()
        for frame_id, objects in zip(chunk.ids.tolist(), chunk.objects, strict=True):
            expected = strongest(detector(decode_image(store.jpeg(frame_id), "")))
            assert (
                boxes.iou(expected.xyxy, chunk.source.unpack(objects).xyxy).max(axis=1) > 0.8
            ).all()
    assert len(chunk.ids) == 5


def test_a_silent_topic_and_one_of_the_wrong_type_are_named(rig):
    rig.start("detector", model="", watch_only=True)
    assert (
        rig.status("detector: image", lambda s: "nobody publishes" in s["message"])["level"]
        == WARNING
    )
    rig.node.create_publisher(String, "image", 1)
    assert (
        rig.status("detector: image", lambda s: "carries std_msgs/msg/String" in s["message"])[
            "level"
        ]
        == WARNING
    )


def test_a_policy_is_replaced_while_running_and_one_for_another_model_filters_nothing(
    rig, detector, street_images, tmp_path
):
    # Any starter discards something in one of the streets, though not in each.
    image = max(street_images, key=lambda one: (~Policy.load().mark(detector(one)).kept).sum())
    strict = strict_policy()
    strict.write(tmp_path / "strict.json")
    strict.model_copy(update={"source": "other"}).write(tmp_path / "other.json")
    (tmp_path / "broken.json").write_text("{}")
    rig.start("detector", lockstep=True, frozen_check=False)
    rig.start("filter", policy=str(tmp_path / "other.json"))
    rig.listen("detections")
    camera = rig.camera()

    def passed(policy=None, accepted=True):
        assert (
            policy is None
            or rig.call(LoadPolicy, "filter/load_policy", path=str(policy)).success == accepted
        )
        return len(rig.step(camera, image_message(image), "detections").detections)

    everything = passed()
    assert (
        "passing all detections"
        in rig.status("filter: image", lambda s: s["level"] == ERROR)["message"]
    )
    usual = passed("starter")
    assert 0 < usual < everything
    assert (
        passed(tmp_path / "broken.json", False) == passed(tmp_path / "other.json", False) == usual
    )
    assert passed(tmp_path / "strict.json") == 0


def test_each_camera_may_have_its_own_policy_and_shadow_only_marks(rig, street_images, tmp_path):
    strict_policy().write(tmp_path / "strict.json")
    rig.start("detector", image_topics=["a", "b"], lockstep=True)
    rig.start(
        "filter",
        image_topics=["a", "b"],
        camera_policies=["starter", str(tmp_path / "strict.json")],
        shadow=True,
    )
    for name, keeps_any in (("a", True), ("b", False)):
        rig.listen("marked", "detections", prefix=f"perception/{name}")
        marked = rig.step(
            rig.camera(name), image_message(street_images[0]), f"perception/{name}/marked"
        )
        rig.wait(lambda n=name: rig.heard[f"perception/{n}/detections"])
        assert any(marked.kept) == keeps_any and len(
            rig.heard[f"perception/{name}/detections"][0].detections
        ) == len(from_message(marked).above(Policy.load().min_score))


def test_another_detectors_messages_are_filtered_and_logged(rig, tmp_path):
    labelled, found = simulate_drives(np.random.default_rng(0), 80, 8)
    policy = fit_policy(
        match(labelled, found, iou=0.5, min_score=0.3), Budget(kind="keep_correct", share=0.9)
    )
    policy.write(tmp_path / "policy.json")
    theirs = {
        "detection_topics": ["theirs"],
        "source": "simulated",
        "policy": str(tmp_path / "policy.json"),
    }
    rig.start("filter", "logger", **theirs)
    rig.listen("detections", "logged")
    camera, other_detector = rig.camera(), rig.camera("theirs", listeners=2, kind=Detection2DArray)
    for number, one in enumerate(found[:6], 1):
        array = Detection2DArray()
        array.header.stamp.sec = number
        for index, (label, score, xyxy) in enumerate(
            zip(one.labels, one.score.tolist(), one.xyxy.tolist(), strict=True)
        ):
            entry = Detection2D(id=str(index), results=[ObjectHypothesisWithPose()])
            entry.results[0].hypothesis.class_id, entry.results[0].hypothesis.score = label, score
            entry.bbox.center.position.x, entry.bbox.center.position.y = xyxy[0] + 30, 40.0
            entry.bbox.size_x = entry.bbox.size_y = 60.0
            array.detections.append(entry)
        camera(image_message(healthy_scene(number, (100, 600)), number * 10**9))
        assert rig.step(other_detector, array, "logged").outcome == "processed"
        rig.wait(lambda n=number: len(rig.heard["detections"]) == n)
        assert [
            int(entry.id) for entry in rig.heard["detections"][-1].detections
        ] == np.flatnonzero(policy.mark(one).kept).tolist()
    assert stored(rig) == 6 and sum(len(array.detections) for array in rig.heard["detections"]) < 36


@pytest.mark.parametrize(
    ("node", "parameters", "cause"),
    [
        ("detector", {"model": ""}, "name the model"),
        ("detector", {"min_score": 3}, "min_score: Input should be less"),
        ("filter", {"image_topics": ["no topic"]}, "not a valid topic name"),
        ("filter", {"policy": ""}, "needs a policy"),
        ("filter", {"detection_topics": ["theirs"], "source": "yolo"}, "come from 'yolo'"),
        ("tracker", {"camera_heights": [165.0]}, "give its height in metres"),
        ("logger", {"store": __file__}, "not a store"),
    ],
)
def test_a_node_with_wrong_settings_says_why_and_ends(rig, capfd, node, parameters, cause):
    rig.start(node, **parameters)
    assert rig.processes[node].process.wait(60) == MISCONFIGURED
    err = capfd.readouterr().err
    assert cause in err and "Traceback" not in err


def test_a_lifecycle_manager_can_drive_a_node_and_read_its_parameters(rig):
    rig.start("detector", autostart=False)
    assert rig.call(GetState, "detector/get_state").current_state.label == "unconfigured"
    described = rig.call(
        DescribeParameters,
        "detector/describe_parameters",
        names=list(DetectorParameters.model_fields),
    )
    assert [one.description for one in described.descriptors] == [
        f.description for f in DetectorParameters.model_fields.values()
    ]

    def change(*steps):
        for step in steps:
            assert rig.call(
                ChangeState, "detector/change_state", transition=Transition(label=step)
            ).success

    change("configure", "activate")
    rig.listen("frames")
    camera = rig.camera()
    change("deactivate", "cleanup")
    rig.wait(lambda: not camera.publisher.get_subscription_count())
    change("configure", "activate")
    rig.wait(camera.publisher.get_subscription_count)
    assert rig.step(camera, image_message(healthy_scene(0))).outcome == "processed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_nodes_exit_cleanly_on_a_signal(rig, capfd, number):
    rig.start(*ALL, lockstep=True)
    rig.camera(listeners=2)(image_message(healthy_scene(0)))
    for node in rig.processes.values():
        node.process.send_signal(number)
    assert [node.process.wait(20) for node in rig.processes.values()] == [0, 0, 0]
    assert "Traceback" not in capfd.readouterr().err


def test_killing_each_node_in_turn_loses_nothing_and_the_pipeline_recovers(rig):
    rig.start(*ALL)
    rig.listen("logged", "detections")
    camera, seeds = rig.camera(listeners=2), iter(range(10**6))

    def drive_until_logged():
        goals = {name: len(rig.heard[name]) + 3 for name in ("logged", "detections")}

        def arrived():
            camera(image_message(healthy_scene(seed := next(seeds)), START_NS + seed))
            rig.spin_until(time.monotonic() + 0.15)
            return all(len(rig.heard[name]) >= goal for name, goal in goals.items())

        rig.wait(arrived)

    drive_until_logged()
    for name in ALL:
        rig.processes[name].process.kill()
        rig.processes[name].process.wait()
        rig.spin_until(time.monotonic() + 0.5)
        rig.start(name)
        drive_until_logged()
    with closing(Store(rig.store)) as store:
        kept = {frame.stamp_ns for frame in store.as_set().frames}
    assert {
        to_ns(status.header.stamp)
        for status in rig.heard["logged"]
        if status.outcome == "processed"
    } <= kept


def test_lockstep_takes_no_earlier_frames_answer_for_the_loggers(rig, tmp_path):
    bag = write_bag(tmp_path / "bag", [image_message(healthy_scene(0), START_NS)])
    answers = [("logged", START_NS - 1), ("frames", START_NS), *[None] * 10, ("logged", START_NS)]

    def answer_next():
        if answer := answers and answers.pop(0):
            status = FrameStatus(outcome=FrameStatus.PROCESSED)
            status.header.stamp.sec, status.header.stamp.nanosec = divmod(answer[1], 10**9)
            publish[answer[0]](status)

    replay = Replay(open_recording(bag), "image", True, rig.namespace, answer_next)
    publish = {
        name: rig.camera(f"perception/{name}", kind=FrameStatus) for name in ("frames", "logged")
    }
    assert [outcome for _, outcome in replay.play()] == ["processed"] and not answers
    replay.node.destroy_node()


def test_replay_keeps_the_recordings_own_rate_and_headers(rig, tmp_path):
    bag = write_bag(
        tmp_path / "bag",
        (image_message(healthy_scene(n), START_NS + n * 300_000_000) for n in range(5)),
    )
    arrivals = []
    rig.node.create_subscription(
        Image, "image", lambda m: arrivals.append((time.monotonic(), to_ns(m.header.stamp))), 10
    )
    player = subprocess.Popen(
        [sys.executable, "-m", "oss_perception", "replay", bag, "--to", f"{rig.namespace}/image"]
    )
    rig.wait(lambda: len(arrivals) == 5)
    assert player.wait(20) == 0 and [stamp - START_NS for _, stamp in arrivals] == [
        n * 300_000_000 for n in range(5)
    ]
    assert arrivals[-1][0] - arrivals[0][0] > 0.6


@needs_data
def test_the_demo_sends_a_real_drive_to_another_process_just_as_detect_sees_it(rig, run, tmp_path):
    frames = open_recording(DATA / "kitti_drive")
    bag = write_bag(
        tmp_path / "kitti", (image_message(frame.image, frame.stamp_ns) for frame in frames)
    )
    rig.node.create_subscription(
        Detection2DArray, "/demo/perception/detections", rig.heard["demo"].append, 500
    )
    backend = ("--backend", "onnxruntime")
    demo = subprocess.Popen(
        [sys.executable, "-m", "oss_perception", "demo", bag, "-o", tmp_path / "out", *backend]
    )
    rig.wait(lambda: demo.poll() is not None, 300)
    run("detect", bag, "-o", "found.jsonl", *backend)
    assert demo.returncode == 0 and len(rig.heard["demo"]) == 154
    for array, line in zip(rig.heard["demo"], read_lines("found.jsonl"), strict=True):
        assert (to_ns(array.header.stamp), array.header.frame_id) == (line["stamp_ns"], "front")
        np.testing.assert_allclose(
            edges(array).ravel(),
            [e for d in line["detections"] if d["kept"] for e in d["box"]],
            atol=1e-2,
        )
    assert "data:image/jpeg" in (tmp_path / "out/report.html").read_text()
    assert len(json.loads((tmp_path / "out/batch_1/annotations.json").read_text())["images"]) == 10


def test_the_demo_needs_no_data(ros, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "oss_perception", "demo"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "120 frames went through" in done.stdout, done.stderr
    assert "The tracker followed" in done.stdout and "no positions" not in done.stdout
    assert "synthetic" in (tmp_path / "out/report.html").read_text()
    assert len(list((tmp_path / "out/batch_1/images").iterdir())) >= 5
