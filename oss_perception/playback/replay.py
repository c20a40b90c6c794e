"""Publishing a recording's frames, at their own rate or in lockstep with the nodes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.duration import Duration
from rclpy.exceptions import InvalidNamespaceException, InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image

from oss_perception.core.frame import Frame
from oss_perception.errors import PerceptionError
from oss_perception.io.messages import serialise_image
from oss_perception.io.recordings import Recording
from oss_perception.io.stamps import SECOND_NS
from oss_perception.msg import FrameStatus, Status
from oss_perception.nodes.runtime.inputs import QUEUE_DEPTH
from oss_perception.nodes.runtime.runner import ros_context
from oss_perception.nodes.topics import Topics
from oss_perception.playback.vehicle_topics import VehiclePlayer, VehicleTopics

# Long enough for a detector that has to build its engine first.
_START_SECONDS = 900
_FRAME_SECONDS = 60
_DISCOVERY_SECONDS = 3
# The gap between frames with no stamps. It also stands in for a long pause or a jump back.
_DEFAULT_GAP_NS = SECOND_NS // 10
_MAX_GAP_NS = 5 * SECOND_NS


def replay_recording(
    recording: Recording,
    topic: str,
    *,
    lockstep: bool = False,
    speed: float = 1,
    loop: bool = False,
    subscribers: int = 1,
    namespace: str = "/",
    tracker: bool = False,
    vehicle: VehicleTopics | None = None,
) -> int:
    """Publish a recording as a camera would, and return how many frames went out.

    Args:
        recording: The frames.
        topic: The image topic to publish on.
        lockstep: Send each frame once the nodes are done with the last, and not by its stamp.
        speed: Without lockstep, a multiple of the recording's own rate.
        loop: Start again at the end, for ever.
        subscribers: How many to wait for before the first frame.
        namespace: That of the nodes.
        tracker: Whether to wait for the tracker node too.
        vehicle: Where a bag's calibration and odometry go.

    Raises:
        PerceptionError: If the nodes stop answering. At the end, if frames could not be decoded,
            or if the detector refused them all.
    """
    outcomes = Counter[str]()
    with ros_context():
        player = Replay(recording, topic, lockstep, namespace, tracker=tracker, vehicle=vehicle)
        player.wait_for_subscribers(subscribers)
        while True:
            outcomes.update(outcome for _, outcome in player.play(speed))
            if not (loop and outcomes):
                break
    if recording.refused:
        raise PerceptionError(
            f"{recording.name}: {recording.refused} frames could not be decoded; "
            f"{outcomes.total()} were published"
        )
    if lockstep and not outcomes[FrameStatus.PROCESSED]:
        raise PerceptionError(f"{recording.name}: the detector refused every frame")
    return outcomes.total()


class Replay:
    """A ROS node that plays a recording. It needs a ROS context.

    Args:
        recording: The frames.
        topic: The image topic to publish on.
        lockstep: Wait after each frame until the detector and the logger have answered.
        namespace: That of the nodes.
        watch: Called all through each wait. It may raise to end it.
        tracker: Wait for the tracker too: before the first frame, and in lockstep after each.
        vehicle: Where a bag's calibration and odometry go.
    """

    def __init__(
        self,
        recording: Recording,
        topic: str,
        lockstep: bool,
        namespace: str = "",
        watch: Callable[[], None] = lambda: None,
        *,
        tracker: bool = False,
        vehicle: VehicleTopics | None = None,
    ) -> None:
        try:
            self.node = Node("replay", namespace=namespace)
        except InvalidNamespaceException as error:
            raise PerceptionError(f"{namespace!r} is not a valid namespace") from error
        self._lockstep = lockstep
        self._watch = watch
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        try:
            self._images = self.node.create_publisher(Image, topic, QUEUE_DEPTH)
        except InvalidTopicNameException as error:
            raise PerceptionError(f"{topic!r} is not a valid topic name") from error
        self._topics = Topics(topic)
        self._answers: dict[str, Any] = {}
        if lockstep:
            for name in ("frames", "logged"):
                keep = partial(self._answers.__setitem__, name)
                self.node.create_subscription(FrameStatus, self._topics[name], keep, QUEUE_DEPTH)
        self._recording = recording
        self._vehicle = VehiclePlayer(self.node, recording, topic, vehicle or VehicleTopics())
        self._has_tracker = tracker
        self._tracker_is_active = False
        if tracker:
            name = self._topics["tracker_status"]
            self.node.create_subscription(Status, name, self._on_trackers_status, QUEUE_DEPTH)

    def _on_trackers_status(self, status: Status) -> None:
        self._tracker_is_active = Status.INACTIVE not in status.reasons
        if not status.heartbeat:
            self._answers["tracker"] = status

    def _is_tracker_ready(self) -> bool:
        marked = self.node.resolve_topic_name(self._topics["marked"])
        listeners = {one.node_name for one in self.node.get_subscriptions_info_by_topic(marked)}
        return self._tracker_is_active and "tracker" in listeners

    def wait(self, done: Callable[[], object], seconds: float, what: str) -> None:
        """Take in messages until `done()`. After `seconds`, raise an error that names `what`."""
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                raise PerceptionError(f"gave up after {seconds:g} s of waiting for {what}")
            self._watch()
            self._executor.spin_once(timeout_sec=0.05)

    def _has_publisher(self, name: str) -> bool:
        return bool(self.node.count_publishers(self.node.resolve_topic_name(self._topics[name])))

    def wait_for_subscribers(self, count: int) -> None:
        """Wait for `count` subscribers and, in lockstep, for the detector and any logger."""

        def is_ready() -> bool:
            listening = self._images.get_subscription_count()
            if not self._lockstep:
                return bool(listening >= count)
            answering = 2 if self._has_publisher("logged") else 1
            return self._has_publisher("frames") and listening >= max(count, answering)

        what = (
            f"the detector to subscribe to {self._topics.image}"
            if self._lockstep
            else f"a subscriber of {self._topics.image}"
        )
        if not is_ready():
            self.node.get_logger().info(f"Waiting for {what}")
        self.wait(is_ready, _START_SECONDS, what)
        if self._has_tracker:
            self.wait(self._is_tracker_ready, _START_SECONDS, "the tracker")
        # Nobody need want them: a tracker may have its calibration from a file.
        give_up = time.monotonic() + (_DISCOVERY_SECONDS if self._has_tracker else 0)
        self.wait(
            lambda: self._vehicle.has_subscribers() or time.monotonic() > give_up,
            _START_SECONDS,
            "a subscriber of the calibration",
        )

    def play(self, speed: float = 1) -> Iterator[tuple[Frame, str]]:
        """Yield each frame once it is out, with the detector's outcome if in lockstep."""
        due = time.monotonic()
        started_ns = time.time_ns()
        last_ns = None
        for number, frame in enumerate(self._vehicle.frames()):
            made_up_ns = started_ns + number * _DEFAULT_GAP_NS
            stamp_ns = frame.stamp_ns if self._recording.has_stamps else made_up_ns
            if not self._lockstep and last_ns is not None:
                gap_ns = stamp_ns - last_ns
                if not 0 < gap_ns < _MAX_GAP_NS:
                    gap_ns = _DEFAULT_GAP_NS
                due += gap_ns / SECOND_NS / speed
                time.sleep(max(due - time.monotonic(), 0))
            last_ns = stamp_ns
            self._answers.clear()
            self._images.publish(serialise_image(frame.image, stamp_ns, frame.frame_id))
            outcome = self._outcome(frame) if self._lockstep else ""
            yield replace(frame, stamp_ns=stamp_ns), outcome
        self._images.wait_for_all_acked(Duration(seconds=2))

    def _is_logged(self) -> bool:
        """An answer may be for an earlier frame, which the detector refused."""
        logged = self._answers.get("logged")
        return bool(logged and logged.header.stamp == self._answers["frames"].header.stamp)

    def _outcome(self, frame: Frame) -> str:
        self.wait(
            lambda: "frames" in self._answers, _FRAME_SECONDS, f"the detector, on {frame.name}"
        )
        outcome: str = self._answers["frames"].outcome
        if outcome == FrameStatus.PROCESSED and self._has_publisher("logged"):
            self.wait(self._is_logged, _FRAME_SECONDS, f"the logger, on {frame.name}")
        if outcome == FrameStatus.PROCESSED and self._has_tracker:
            self.wait(
                lambda: "tracker" in self._answers, _FRAME_SECONDS, f"the tracker, on {frame.name}"
            )
        return outcome
