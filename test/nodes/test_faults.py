"""For each fault, what a subscriber on planning's topics receives from real node processes.

The tests of a class share its processes. They go frame by frame and give the stamps themselves, so
that a busy machine changes no result.
"""

import signal
import time
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import START_NS, image_message, simulate_drives

pytest.importorskip("oss_perception.msg")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from oss_perception.msg import Detections as DetectionsMessage
from oss_perception.msg import Status
from oss_perception.srv import ExportBatch, KeepMoment, LoadPolicy
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message, serialize_message
from rig import ERROR, WARNING, Rig
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from oss_perception import Policy
from oss_perception.datasets.matching import match
from oss_perception.filtering.policy import Budget
from oss_perception.fitting.fit import fit_policy
from oss_perception.io.stamps import SECOND_NS, to_ns
from oss_perception.nodes.adapters.native import to_message
from oss_perception.nodes.launching.environment import MISCONFIGURED
from oss_perception.nodes.runtime.watchdog import RESTART
from oss_perception.store.reader import Store
from oss_perception.store.writer import Limits, StoreWriter

# Over any delay that a busy machine adds, and under the 90 s of the stale frames.
PATIENT = {"max_age": 60.0}
RATE_HZ = 5
RNG = np.random.default_rng(0)


def noisy(image, sigma=2):
    return np.clip(image + RNG.normal(0, sigma, image.shape), 0, 255).astype(np.uint8)


def leaking_cover(image):
    return noisy(np.zeros(image.shape) + np.linspace(5, 40, image.shape[1])[:, None], 4)


def mostly_covered(image):
    covered = image.copy()
    covered[:, : 3 * image.shape[1] // 4] = 12
    return noisy(covered)


SPOILERS = {
    "leaking cover": leaking_cover,
    "blur": lambda image: noisy(cv2.GaussianBlur(image, (0, 0), 12), 1),
    "static": lambda image: RNG.integers(0, 256, image.shape, np.uint8),
    "fog": lambda image: noisy(0.06 * image + 200, 1),
    "glare": lambda image: noisy(image * 8.0 + 80),
    "mostly covered": mostly_covered,
}


def header_at(stamp_ns):
    header = Header(frame_id="front")
    header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, SECOND_NS)
    return header


def their_array(stamp_ns, *boxes):
    """Each box is a dictionary of class names and scores."""
    array = Detection2DArray(header=header_at(stamp_ns))
    for number, hypotheses in enumerate(boxes):
        entry = Detection2D(id=f"track {number}")
        entry.bbox.center.position.x = 100.0 * number + 30
        entry.bbox.center.position.y = 40.0
        entry.bbox.size_x = entry.bbox.size_y = 60.0
        for name, score in hypotheses.items():
            entry.results.append(ObjectHypothesisWithPose())
            entry.results[-1].hypothesis.class_id = name
            entry.results[-1].hypothesis.score = score
        array.detections.append(entry)
    return array


class Vehicle(Rig):
    """A rig with a camera's clock, and a planner's view of the topics."""

    stamp_ns = 0

    def next_stamp(self):
        """One period on. It skips ahead only if the tests have fallen far behind the wall clock."""
        self.stamp_ns += SECOND_NS // RATE_HZ
        if time.time_ns() - self.stamp_ns > 30 * SECOND_NS:
            self.stamp_ns = time.time_ns()
        return self.stamp_ns

    def at(self, name, stamp_ns):
        return [one for one in self.heard[name] if to_ns(one.header.stamp) == stamp_ns]

    def await_at(self, name, stamp_ns):
        self.wait(lambda: self.at(name, stamp_ns))
        return self.at(name, stamp_ns)[0]

    def heartbeat(self, condition=lambda status: True):
        """The first heartbeat from now on that meets the condition."""
        start = len(self.heard["status"])

        def found():
            return [one for one in self.heard["status"][start:] if one.heartbeat and condition(one)]

        self.wait(found)
        return found()[0]

    def warm_up(self, send, is_connected):
        """Send frames until one is logged and its status meets the condition.

        The nodes may find each other seconds after we have found them all.
        """

        def has_passed():
            stamp_ns = self.next_stamp()
            send(stamp_ns)
            deadline = time.monotonic() + 3
            self.wait(lambda: has_arrived(stamp_ns) or time.monotonic() > deadline)
            return has_arrived(stamp_ns)

        def has_arrived(stamp_ns):
            is_logged = any(one.outcome == "processed" for one in self.at("logged", stamp_ns))
            return is_logged and any(map(is_connected, self.at("status", stamp_ns)))

        self.wait(has_passed)

    def set_shadow(self, value):
        parameter = Parameter("shadow", value=value).to_parameter_msg()
        answer = self.call(SetParameters, "filter/set_parameters", parameters=[parameter])
        return answer.results[0].successful

    def transition(self, node, **which):
        return self.call(
            ChangeState, f"{node}/change_state", transition=Transition(**which)
        ).success

    def stored_stamps(self):
        with closing(Store(self.store)) as store:
            return {frame.stamp_ns for frame in store.as_set().frames}


@pytest.fixture(scope="class")
def vehicle(ros, tmp_path_factory):
    with closing(Vehicle(tmp_path_factory.mktemp("vehicle") / "store")) as vehicle:
        yield vehicle


@pytest.fixture(scope="module")
def road(street_images):
    """Gives the next frame of a healthy camera."""
    small = [cv2.resize(one, (640, 360), interpolation=cv2.INTER_AREA) for one in street_images]
    return lambda: noisy(small[RNG.integers(len(small))], 1)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """The file of a policy for a detector named `simulated`, and frames like those of its fit."""
    labelled, found = simulate_drives(np.random.default_rng(0), 80, 8)
    budget = Budget(kind="keep_correct", share=0.9)
    path = tmp_path_factory.mktemp("policy") / "policy.json"
    policy = fit_policy(match(labelled, found, iou=0.5, min_score=0.3), budget)
    fitted_at = {"input_sizes": ((384, 640),), "precisions": ("fp32",)}
    policy.model_copy(update={"summary": policy.summary.model_copy(update=fitted_at)}).write(path)
    return str(path), found


class TestOurDetector:
    @pytest.fixture(scope="class")
    @classmethod
    def show(cls, vehicle, road):
        """Shows the camera an image, and returns the status that planning gets for it."""
        StoreWriter(vehicle.store, Limits(max_gb=100, min_free_gb=0)).close()
        vehicle.start("detector", fault="fallback", **PATIENT)
        vehicle.start("filter", **PATIENT)
        vehicle.start("logger", fault="slow export")
        vehicle.listen("status", "detections", "detections_all", "raw", "marked", "logged")
        vehicle.listen("frames")
        camera = vehicle.camera(listeners=2)
        # The filter learns of the fallback from `frames`.
        vehicle.warm_up(
            lambda stamp_ns: camera(image_message(road(), stamp_ns)),
            lambda status: Status.FALLBACK in status.warnings,
        )

        def show(image, stamp_ns=None, **changes):
            stamp_ns = vehicle.next_stamp() if stamp_ns is None else stamp_ns
            camera(replace(image_message(image, stamp_ns), **changes))
            return vehicle.await_at("status", stamp_ns)

        return show

    @pytest.fixture
    def recover(self, vehicle, show, road):
        """Drives on until a frame is trusted and logged, after which no earlier one can come."""

        def recover():
            status = next(one for _ in range(15) if (one := show(road())).camera == "ok")
            for name in ("detections", "detections_all", "raw", "marked", "logged"):
                vehicle.await_at(name, to_ns(status.header.stamp))
            return status

        recover()
        return recover

    def test_a_healthy_frame_is_trusted_and_the_fallback_is_named(self, vehicle, recover):
        status = recover()
        assert status.trusted and not status.reasons and not status.heartbeat
        assert (status.header.frame_id, status.policy, status.shadow) == ("front", "starter", False)
        assert Status.FALLBACK in status.warnings and "TensorRT failed" in status.message
        assert Status.FALLBACK in vehicle.heartbeat().warnings
        vehicle.status("detector: image", lambda s: "TensorRT failed" in s["message"])

    @pytest.mark.parametrize("fault", [*SPOILERS, "frozen"])
    def test_a_faulty_camera_is_untrusted_within_a_second_and_never_a_clear_road(
        self, vehicle, show, recover, road, fault
    ):
        still = road()
        statuses = [
            show(still if fault == "frozen" else SPOILERS[fault](road()))
            for _ in range(RATE_HZ + 2)
        ]
        assert recover().trusted
        assert all(Status.CAMERA in one.reasons and not one.trusted for one in statuses[RATE_HZ:])
        assert fault != "frozen" or statuses[-1].camera == "frozen"
        for status in statuses:
            stamp_ns = to_ns(status.header.stamp)
            arrays = vehicle.at("detections", stamp_ns) + vehicle.at("detections_all", stamp_ns)
            flat = vehicle.at("raw", stamp_ns) + vehicle.at("marked", stamp_ns)
            if status.camera != "ok":
                assert all(one.detections for one in arrays) and all(one.score for one in flat)
            if status.camera in ("blind", "frozen"):
                assert not arrays and not flat and stamp_ns not in vehicle.stored_stamps()

    def test_a_corrupt_frame_is_untrusted_and_gives_no_list(self, vehicle, show, recover, road):
        status = show(road(), encoding="32FC1")
        assert status.reasons == [Status.CAMERA] and "depth image" in status.message
        assert recover().trusted and not vehicle.at("detections", to_ns(status.header.stamp))

    @pytest.mark.parametrize("seconds", [-90, 90, None])
    def test_a_stale_frame_is_untrusted(self, vehicle, show, recover, road, seconds):
        stamp_ns = time.time_ns() + seconds * SECOND_NS if seconds else 0
        assert show(road(), stamp_ns).reasons == [Status.STALE]
        assert recover().trusted and vehicle.at("detections", stamp_ns)

    def test_a_silent_camera_is_untrusted_and_the_status_keeps_coming(self, vehicle, recover):
        recover()
        first = vehicle.heartbeat(lambda one: not one.trusted)
        assert first.reasons == [Status.SILENT] and first.header.frame_id == "front"
        stamps = [to_ns(vehicle.heartbeat().header.stamp) for _ in range(8)]
        assert np.median(np.diff(stamps)) <= SECOND_NS / 5

    def test_a_default_logger_leaves_the_stores_limit(self, vehicle, recover):
        with closing(Store(vehicle.store)) as store:
            assert store.size()[1] == 100 * 10**9

    def test_logging_goes_on_during_an_export(self, vehicle, recover, tmp_path):
        client = vehicle.node.create_client(ExportBatch, "logger/export")
        vehicle.wait(client.service_is_ready)
        answer = client.call_async(ExportBatch.Request(folder=str(tmp_path / "batch"), count=1))
        vehicle.wait((tmp_path / "batch.started").exists)
        status = recover()
        assert vehicle.at("logged", to_ns(status.header.stamp))[0].outcome == "processed"
        assert status.trusted and not answer.done()
        (tmp_path / "batch.go").touch()
        vehicle.wait(answer.done)
        assert answer.result().message.startswith(("wrote", str(vehicle.store)))

    def test_a_flush_fails_if_the_store_has_gone(self, vehicle, recover):
        moved = vehicle.store.rename(vehicle.store.with_name("moved"))
        flushed = vehicle.call(Trigger, "logger/flush").success
        moved.rename(vehicle.store)
        assert not flushed
        assert recover().trusted and vehicle.call(Trigger, "logger/flush").success


class TestFilter:
    """The test plays our detector, so that it chooses the boxes."""

    @pytest.fixture(scope="class")
    @classmethod
    def start(cls, vehicle, simulated):
        return lambda: vehicle.start("filter", policy=simulated[0], **PATIENT)

    @pytest.fixture(scope="class")
    @classmethod
    def raw(cls, vehicle, start):
        start()
        vehicle.listen("status", "detections", "detections_all", "marked")
        return vehicle.camera("perception/raw", kind=DetectionsMessage)

    @pytest.fixture
    def send(self, vehicle, raw, simulated):
        """Sends a frame to a filter whose policy is fresh, and returns the frame's status."""
        assert vehicle.call(LoadPolicy, "filter/load_policy", path=simulated[0]).success

        def send(detections=simulated[1][0], **changes):
            stamp_ns = time.time_ns()
            raw(
                to_message(
                    replace(detections, **{"camera": "ok"} | changes), header_at(stamp_ns), 1
                )
            )
            return vehicle.await_at("status", stamp_ns)

        yield send
        send()

    def planned(self, vehicle, status):
        return vehicle.await_at("detections", to_ns(status.header.stamp)).detections

    def test_only_a_camera_that_is_ok_has_a_clear_road(self, vehicle, send, simulated):
        doubtful = replace(simulated[1][0], score=np.full(6, 0.301, np.float32))
        withheld = send(doubtful, camera="degraded")
        assert withheld.reasons == [Status.CAMERA] and withheld.camera == "degraded"
        assert self.planned(vehicle, send(camera="degraded"))
        assert self.planned(vehicle, send(doubtful)) == []
        assert not vehicle.at("detections", to_ns(withheld.header.stamp))
        assert len(vehicle.await_at("detections_all", to_ns(withheld.header.stamp)).detections) == 6

    def test_detections_that_vanish_are_drift(self, send, simulated):
        statuses = (send(simulated[1][0][:0]) for _ in range(400))
        assert next(statuses).trusted
        assert next(one for one in statuses if not one.trusted).reasons == [Status.DRIFT]

    def test_another_models_boxes_all_pass_and_are_untrusted(self, vehicle, send):
        status = send(source="other")
        assert status.reasons == [Status.UNFILTERED] and len(self.planned(vehicle, status)) == 6
        assert (
            "passing all"
            in vehicle.status("filter: image", lambda s: s["level"] == ERROR)["message"]
        )

    def test_classes_that_the_policy_lacks_are_named(self, vehicle, send):
        numbered = send(class_names=("0", "2"))
        assert numbered.reasons == [Status.UNFILTERED] and "'0', '2'" in numbered.message
        assert len(self.planned(vehicle, numbered)) == 6
        partly = send(class_names=("car", "moose"))
        assert partly.trusted and partly.warnings == [Status.UNKNOWN_CLASSES]
        assert "'moose'" in partly.message

    def test_another_input_size_or_precision_is_named(self, send):
        for change, word in (({"input_size": (256, 896)}, "896"), ({"precision": "int8"}, "int8")):
            status = send(**change)
            assert status.warnings == [Status.MISMATCH] and word in status.message.lower()
        assert not send().warnings

    def test_an_invalid_transition_is_refused(self, vehicle, send):
        for which in ({"id": Transition.TRANSITION_CONFIGURE}, {"id": 99}, {"label": "cleanup"}):
            assert not vehicle.transition("filter", **which)
        assert vehicle.call(GetState, "filter/get_state").current_state.label == "active"
        assert send().trusted

    def test_a_deactivated_filter_says_so(self, vehicle, send, raw):
        assert vehicle.transition("filter", label="deactivate")
        assert not vehicle.heartbeat(lambda one: one.reasons == [Status.INACTIVE]).trusted
        report = vehicle.status("filter: image", lambda s: "inactive" in s["message"])
        assert report["level"] == WARNING
        assert vehicle.transition("filter", label="activate")
        vehicle.wait(raw.publisher.get_subscription_count)
        assert send().trusted

    def test_a_restarted_filter_keeps_its_policy_and_shadow(
        self, vehicle, send, raw, start, simulated, tmp_path
    ):
        policy = Policy.load(simulated[0])
        rules = tuple(rule.model_copy(update={"threshold": 0.0}) for rule in policy.classes)
        policy.model_copy(update={"classes": rules}).write(path := tmp_path / "strict.json")
        usual = send()
        assert vehicle.call(LoadPolicy, "filter/load_policy", path=str(path)).success
        assert not vehicle.set_shadow("maybe") and vehicle.set_shadow(True)
        before = send()
        assert before.shadow and before.policy_digest != usual.policy_digest
        path.unlink()
        vehicle.processes["filter"].stop()
        vehicle.wait(lambda: not raw.publisher.get_subscription_count())
        start()
        vehicle.wait(raw.publisher.get_subscription_count)
        vehicle.await_discovery()
        after = send()
        assert (after.policy, after.policy_digest) == (str(path), before.policy_digest)
        assert after.shadow and len(self.planned(vehicle, after)) == 6
        told = vehicle.call(GetParameters, "filter/get_parameters", names=["shadow"])
        assert told.values[0].bool_value
        assert vehicle.set_shadow(False) and self.planned(vehicle, send()) == []


class TestAnotherDetector:
    @pytest.fixture(scope="class")
    @classmethod
    def inputs(cls, vehicle, simulated, road):
        """The camera, and the other detector."""
        theirs = {"detection_topics": ["theirs"], "source": "simulated", "policy": simulated[0]}
        vehicle.start("detector", model="", watch_only=True, **PATIENT)
        vehicle.start("filter", **theirs, max_silence=2.0, **PATIENT)
        vehicle.start("logger", **theirs)
        vehicle.listen("status", "detections", "detections_all", "marked", "frames", "logged")
        vehicle.node.create_subscription(
            Detection2DArray, "perception/detections", vehicle.heard["bytes"].append, 500, raw=True
        )
        camera = vehicle.camera(listeners=2)
        detector = vehicle.camera("theirs", listeners=2, kind=Detection2DArray)

        def send(stamp_ns):
            detector(their_array(stamp_ns))
            camera(image_message(road(), stamp_ns))

        vehicle.warm_up(send, lambda status: status.camera == "ok")
        return camera, detector

    @pytest.fixture
    def show(self, vehicle, inputs):
        def show(image, *boxes):
            """The detector's message comes first, as it may if the image is large."""
            camera, detector = inputs
            stamp_ns = vehicle.next_stamp()
            detector(their_array(stamp_ns, *boxes))
            camera(image_message(image, stamp_ns))
            vehicle.await_at("logged", stamp_ns)
            vehicle.await_at("frames", stamp_ns)
            return vehicle.await_at("status", stamp_ns)

        return show

    def test_a_blind_camera_gives_no_clear_road_and_is_not_stored(self, vehicle, show, road):
        clear = show(road())
        blind = show(np.zeros_like(road()))
        after = next(one for _ in range(15) if (one := show(road())).trusted)
        vehicle.await_at("detections", to_ns(after.header.stamp))
        assert clear.trusted and vehicle.at("detections", to_ns(clear.header.stamp))
        assert blind.reasons == [Status.CAMERA] and blind.camera == "blind"
        stamp_ns = to_ns(blind.header.stamp)
        assert not any(
            vehicle.at(name, stamp_ns) for name in ("detections", "detections_all", "marked")
        )
        assert vehicle.at("logged", stamp_ns)[0].outcome == "refused"
        assert stamp_ns not in vehicle.stored_stamps()

    def test_rescoring_keeps_the_best_hypothesis_on_top_on_both_topics(self, vehicle, show, road):
        show(road())
        stamp_ns = to_ns(show(road(), {"sign": 0.5, "car": 0.501}, {"car": 0.99}).header.stamp)
        every = vehicle.await_at("detections_all", stamp_ns).detections
        sign, car = (result.hypothesis.score for result in every[0].results)
        assert car != 0.501 and sign / car == pytest.approx(0.5 / 0.501)
        assert vehicle.await_at("detections", stamp_ns).detections[-1] == every[-1]

    def test_shadow_passes_messages_on_unchanged(self, vehicle, inputs):
        assert vehicle.set_shadow(True)
        for boxes in ([{"car": 0.05}, {"car": 0.31, "sign": 0.2}, {}], []):
            array = their_array(vehicle.next_stamp(), *boxes)
            sent = serialize_message(array)
            inputs[1](sent)
            assert vehicle.await_at("detections", vehicle.stamp_ns) == array
            vehicle.wait(
                lambda array=array: (
                    deserialize_message(vehicle.heard["bytes"][-1], Detection2DArray) == array
                )
            )
            # The transport pads a message to a multiple of four bytes.
            assert vehicle.heard["bytes"][-1][4 : len(sent)] == sent[4:]
        assert vehicle.set_shadow(False)

    def test_detections_that_pair_with_no_image_are_an_error(self, vehicle, inputs, show, road):
        camera, detector = inputs
        vehicle.await_at("detections", to_ns(show(road(), {"car": 0.99}).header.stamp))
        vehicle.status("logger: image", lambda s: s["level"] != ERROR)
        start = vehicle.stamp_ns

        def is_settled():
            camera(image_message(road(), vehicle.next_stamp()))
            detector(their_array(vehicle.stamp_ns + 1234))
            vehicle.spin_until(time.monotonic() + 0.1)
            report = vehicle.health.get("logger: image", {})
            # Planning still gets them, on the verdict of a later image.
            is_planned = to_ns(vehicle.heard["detections"][-1].header.stamp) > start
            return is_planned and report.get("level") == ERROR

        vehicle.wait(is_settled)
        assert "its own stamp" in vehicle.health["logger: image"]["message"]

    def test_unknown_health_is_not_ok(self, vehicle, inputs):
        vehicle.processes["detector"].stop()
        vehicle.heartbeat(lambda one: one.camera == "unknown" and Status.SILENT in one.reasons)
        empty = vehicle.next_stamp()
        inputs[1](their_array(empty))
        assert Status.CAMERA in vehicle.await_at("status", empty).reasons
        inputs[1](their_array(vehicle.next_stamp(), {"car": 0.99}))
        status = vehicle.await_at("status", vehicle.stamp_ns)
        assert status.reasons == [Status.CAMERA] and "watch_only" in status.message
        assert vehicle.await_at("detections", vehicle.stamp_ns).detections
        assert not vehicle.at("detections", empty)


class TestBrokenDetector:
    @pytest.fixture(scope="class")
    @classmethod
    def camera(cls, vehicle):
        vehicle.start("filter", **PATIENT)
        vehicle.listen("status", "detections")
        return vehicle.camera(listeners=0)

    @pytest.fixture
    def start(self, vehicle, camera, road, capfd):
        """Starts a detector with a fault, and returns its process once that has struck."""

        def start(fault, **parameters):
            vehicle.start("detector", fault=fault, **parameters)
            process = vehicle.processes["detector"].process

            def has_struck():
                camera(image_message(road(), time.time_ns()))
                vehicle.spin_until(time.monotonic() + 0.2)
                return "hanging" in capfd.readouterr().out or process.poll() is not None

            vehicle.wait(has_struck)
            return process

        yield start
        vehicle.heartbeat(lambda status: status.reasons == [Status.SILENT])
        assert not vehicle.heard["detections"]
        assert not any(status.trusted for status in vehicle.heard["status"])

    def test_a_hung_detector_is_an_error_and_exits_to_be_restarted(self, vehicle, start):
        process = start("hang", hang_timeout=3.0)
        report = vehicle.status("detector: image", lambda s: s["level"] == ERROR)
        assert "none is done" in report["message"] and process.wait(30) == RESTART

    def test_a_hang_that_holds_pythons_lock_ends_it_too(self, start):
        assert start("native hang", hang_timeout=1.0).wait(30) not in (0, MISCONFIGURED)

    @pytest.mark.parametrize(("fault", "status"), [("hang", 0), ("hang loading", -signal.SIGTERM)])
    def test_sigterm_ends_a_hung_detector(self, start, fault, status):
        process = start(fault, hang_timeout=1000.0)
        process.terminate()
        assert process.wait(30) == status

    @pytest.mark.parametrize("fault", ["gpu error", "gpu lost"])
    def test_a_gpu_error_asks_for_a_restart(self, start, fault):
        assert start(fault).wait(30) == RESTART


@pytest.mark.parametrize("is_ours", [True, False], ids=["our detector", "another"])
def test_fog_in_which_nothing_is_detected_is_logged_and_kept(rig, road, simulated, is_ours):
    """Its empty lists go out on no topic, yet these are the detector's worst frames."""
    common = {"lockstep": True, "use_sim_time": True}
    if is_ours:
        rig.start("detector", min_score=1.0, **common)
        rig.start("filter", **common)
    else:
        theirs = {"detection_topics": ["theirs"], "source": "simulated", "policy": simulated[0]}
        rig.start("detector", model="", watch_only=True, **common)
        rig.start("filter", max_silence=60.0, **theirs, **common)
    rig.start("logger", **common)
    rig.listen("logged", "marked", "frames")
    their_detector = None if is_ours else rig.camera("theirs", kind=Detection2DArray)
    camera = rig.camera(listeners=2)
    stamps = [START_NS + number * SECOND_NS // 2 for number in range(5)]
    for stamp_ns in stamps:
        image = road() if stamp_ns == START_NS else noisy(0.12 * road() + 180, 1)
        if their_detector:
            their_detector(their_array(stamp_ns))
        assert rig.step(camera, image_message(image, stamp_ns), "logged").outcome == "processed"

    assert rig.call(KeepMoment, "logger/keep").success
    with closing(Store(rig.store)) as store:
        assert [store.record(key).stamp_ns for key in store.kept()] == stamps
    assert rig.heard["frames"][-1].camera == "degraded"
    assert {message.camera for message in rig.heard["marked"]} == {"ok"}
