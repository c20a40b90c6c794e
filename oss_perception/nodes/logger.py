"""The logger node: images and marked detections in, a store of frames worth labelling out."""

import contextlib
import threading
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sensor_msgs.msg import Image
from std_msgs.msg import Float32
from std_srvs.srv import Trigger

from oss_perception.core.camera_state import UNUSABLE_STATES, CameraHealth
from oss_perception.core.detections import Detections
from oss_perception.core.tracked_objects import TrackedObjects
from oss_perception.datasets.sets import open_crops
from oss_perception.detector.camera_health import CameraMonitor
from oss_perception.errors import FrameError, PerceptionError, describe
from oss_perception.filtering.policy import Policy
from oss_perception.io.bit_depth import BitDepth
from oss_perception.io.encodings import frame_from_message
from oss_perception.io.messages import deserialise, serialise_image, stamp_and_frame_id
from oss_perception.msg import FrameStatus, Objects
from oss_perception.nodes.adapters import native
from oss_perception.nodes.adapters import objects as objects_adapter
from oss_perception.nodes.adapters.incoming import DetectionReader
from oss_perception.nodes.adapters.received import Received
from oss_perception.nodes.adapters.sensor import image_checksum, image_types
from oss_perception.nodes.logic.activity import Activity, Report
from oss_perception.nodes.logic.image_pairing import ImagePairing
from oss_perception.nodes.logic.trust import camera_problem
from oss_perception.nodes.parameters import LoggerParameters
from oss_perception.nodes.runtime.base import PipelineNode
from oss_perception.nodes.runtime.services import serve_in_thread
from oss_perception.nodes.topics import OSS, Topics
from oss_perception.report.object_drawing import draw_overlay
from oss_perception.selection.choose import Request
from oss_perception.selection.export import export_batch
from oss_perception.similarity.oss import compare
from oss_perception.srv import ExportBatch, KeepMoment
from oss_perception.store.miner import Miner, Ranking
from oss_perception.store.moments import MomentKeeper, Window
from oss_perception.store.reader import seen_crops
from oss_perception.store.writer import Limits
from oss_perception.support.documents import validated

_RECENT_FRAMES = 32
_TRACKER_SECONDS = 0.25
_OSS_SECONDS = 5
_OSS_SAMPLE_FRAMES = 5000


class _Job(NamedTuple):
    stream: "_Stream"
    image_message: Any
    received: Received


class _Stream:
    def __init__(self, node: "LoggerNode", topics: Topics, detection_topic: str) -> None:
        settings = node.settings
        self._node = node
        self.activity = Activity(
            "skipped",
            "refused",
            stall_message="input arrives, but nothing is stored: no image gets detections with "
            "its own stamp",
        )
        self._pairing = ImagePairing[Any, Received]()
        self._bit_depth = BitDepth(settings.bit_depth)
        self._monitor = CameraMonitor(frozen_check=settings.frozen_check)
        self._miners: dict[str, Miner] = {}
        self._overlay = node.output(Image, topics["overlay"])
        self._logged = node.output(FrameStatus, topics["logged"])
        self._recent_objects: deque[Objects] = deque(maxlen=_RECENT_FRAMES)
        self._objects_came = threading.Condition()
        self._tracked = node.listen(topics["tracked"], [objects_adapter.TYPE], self._on_objects)
        self._latest = Detections.empty(settings.source)
        if not settings.detection_topics:
            node.listen(topics["boxless"], [native.FRAME_STATUS_TYPE], self._on_boxless)
        self._detections = node.listen(detection_topic, node.reader.types, self._on_detections)
        self._images = node.listen(
            topics.image,
            image_types(topics.image),
            self._on_image,
            after=self._detections.is_connected,
        )

    def _on_image(self, data: bytes, message_type: str) -> None:
        self.activity.received()
        with contextlib.suppress(FrameError):  # the detector reports it
            message = deserialise(data, message_type, self._images.topic)
            stamp_ns, frame_id = stamp_and_frame_id(message)
            self._node.frame_ids[self._images.topic] = frame_id
            key = (stamp_ns, image_checksum(message))
            self._offer(self._pairing.add_image(key, message))

    def _on_detections(self, message: Any, message_type: str) -> None:
        self.activity.received()
        try:
            received = self._node.reader(message, message_type)
            self._require_own_camera(received.header.frame_id)
        except FrameError as error:
            self.activity.count("refused", error=str(error))
            return
        self._latest = received.detections
        self._add_boxes(received)

    def _on_boxless(self, frame: FrameStatus, _: str) -> None:
        """With the source and the classes of the frames before it, it continues their tracks."""
        self._add_boxes(Received(self._latest[:0], frame.header))

    def _add_boxes(self, received: Received) -> None:
        key = (received.stamp_ns, received.image_checksum)
        self._offer(self._pairing.add_boxes(key, received))

    def _require_own_camera(self, frame_id: str) -> None:
        """Cameras that are triggered together share their stamps, so those can't tell."""
        frame_ids = self._node.frame_ids
        is_other = frame_id not in ("", frame_ids.get(self._images.topic, frame_id))
        if is_other and frame_id in frame_ids.values():
            raise FrameError(
                f"{self._detections.topic} has the detections of another camera, {frame_id!r}; "
                "give detection_topics in the order of image_topics"
            )

    def _on_objects(self, message: Objects, _: str) -> None:
        with self._objects_came:
            self._recent_objects.append(message)
            self._objects_came.notify()

    def _objects_at(self, received: Received) -> TrackedObjects | None:
        """The tracker's objects for a frame, which come a moment after its boxes."""

        def find() -> Objects | None:
            newest_first = reversed(self._recent_objects)
            own = (one for one in newest_first if one.header.stamp == received.header.stamp)
            return next(own, None)

        with self._objects_came:
            message = self._objects_came.wait_for(find, _TRACKER_SECONDS)
        return objects_adapter.from_message(message) if message else None

    def _offer(self, pair: tuple[Any, Received] | None) -> None:
        if pair:
            self._node.worker.offer(self, _Job(self, *pair))

    def settle(
        self, received: Received, outcome: str, reason: str = "", camera: str = "unknown"
    ) -> None:
        """Every pair ends here, exactly once."""
        self.activity.count(outcome, error=reason)
        self._logged.publish(
            FrameStatus(header=received.header, outcome=outcome, reason=reason, camera=camera)
        )

    def log(self, image_message: Any, received: Received) -> CameraHealth:
        """Draw the frame for whoever watches, and store it if it shows the road."""
        node = self._node
        topic = self._images.topic
        stamp = received.header.stamp
        name = f"{node.recording} {topic} {stamp.sec}.{stamp.nanosec:09d}"
        frame = frame_from_message(image_message, topic, node.recording, topic, self._bit_depth)
        # Only our detector's verdict, which comes with a checksum, is surely on this very image.
        if received.image_checksum:
            health = CameraHealth(received.detections.camera)
        else:
            health = self._monitor.update(frame.image, frame.stamp_ns)
        translated = received.translated(frame.size).detections
        detections = translated.with_columns({"camera": health.state})
        ranking = node.ranking_for(detections.source)
        if self._overlay.get_subscription_count():
            objects = self._objects_at(received) if self._tracked.is_connected() else None
            drawn = draw_overlay(frame.image, detections.above(ranking.min_score), objects)
            self._overlay.publish(serialise_image(drawn, frame.stamp_ns, frame.frame_id))
        if health.state not in UNUSABLE_STATES:
            if detections.source not in self._miners:
                self._miners[detections.source] = Miner(node.store, ranking)
            self._miners[detections.source].add(replace(frame, name=name), detections)
        return health

    def report(self) -> Report:
        return self.activity.report(
            {"unpaired": self._pairing.unpaired, **self._node.store_facts},
            silence=self._images.silence() or self._detections.silence(),
        )


class LoggerNode(PipelineNode[LoggerParameters, _Stream]):
    """Pairs images with their detections, and keeps the useful ones in a store.

    Attributes:
        reader: Reads the detections. It is there once the node is configured.
        recording: The name that frames keep as their origin.
        frame_ids: That of the latest image, by its topic.
        store_facts: How full the store is, and its OSS, for `/diagnostics`.
    """

    def __init__(self) -> None:
        super().__init__("logger", LoggerParameters)
        start_time = time.strftime("live_%Y%m%d_%H%M%S", time.gmtime())
        self.recording = self.settings.recording or start_time
        self.frame_ids: dict[str, str] = {}
        self.store_facts = {"store_fill": "unknown", "oss": "unknown"}
        self._folder = Path(self.settings.store).expanduser()
        self._store: MomentKeeper | None = None
        self._rankings: dict[str, Ranking] = {}
        self._oss_due = 0.0
        serve_in_thread(self, Trigger, "~/flush", self._flush)
        serve_in_thread(self, ExportBatch, "~/export", self._export)
        serve_in_thread(self, KeepMoment, "~/keep", self._keep)

    def load(self) -> None:
        """Open the store, and read the policy and the reference if there are any."""
        settings = self.settings
        self.reader = DetectionReader(settings)
        if settings.policy:
            policy = Policy.load(settings.policy)
            self._rankings = {policy.source: Ranking.of(policy)}
        self._reference = open_crops(settings.reference) if settings.reference else None
        limits = Limits(max_gb=settings.max_gb or None, min_free_gb=settings.min_free_gb)
        self._store = MomentKeeper(self._folder, limits, lambda: self.get_clock().now().nanoseconds)
        self._update_fill()

    def unload(self) -> None:
        """Close the store."""
        self.store.close()
        self._store = None

    def start(self) -> list[_Stream]:
        """Listen to the filter, or to the detector that `detection_topics` names."""
        self.worker = self.start_worker(self._log, _skip)
        self._oss_output = self.output(Float32, OSS)
        inputs = self.settings.detection_topics or [topics["marked"] for topics in self.topics]
        return [_Stream(self, *parts) for parts in zip(self.topics, inputs, strict=True)]

    @property
    def store(self) -> MomentKeeper:
        """The open store."""
        if self._store is None:
            raise PerceptionError("the logger is not configured")
        return self._store

    def ranking_for(self, source: str) -> Ranking:
        """A policy is of use only for the detector that it was fitted for."""
        return self._rankings.get(source) or Ranking()

    def _log(self, job: _Job) -> None:
        stream, image_message, received = job
        try:
            health = stream.log(image_message, received)
            self._update_fill()
            self._update_oss()
        except Exception as error:  # a full disk or a bad frame must not end the node
            stream.settle(received, FrameStatus.REFUSED, describe(error))
            return
        if health.state in UNUSABLE_STATES:
            stream.settle(received, FrameStatus.REFUSED, camera_problem(health), health.state)
        else:
            stream.settle(received, FrameStatus.PROCESSED, camera=health.state)

    def _update_fill(self) -> None:
        used, limit = self.store.size()
        self.store_facts["store_fill"] = f"{used / limit:.4f}"

    def _update_oss(self) -> None:
        if self._reference and time.monotonic() > self._oss_due:
            (found,) = compare([seen_crops([self.store], _OSS_SAMPLE_FRAMES)], self._reference)
            self._oss_due = time.monotonic() + _OSS_SECONDS
            self.store_facts["oss"] = f"{found.oss:.3f}"
            self._oss_output.publish(Float32(data=found.oss))

    def _flush(self, _: object) -> str:
        self.store.flush()
        return f"{self._folder} is on disk"

    def _keep(self, request: Any) -> str:
        asked = {name: getattr(request, name) for name in Window.model_fields}
        window = validated(Window, asked, "keep")
        frames = self.store.keep_moment(window)
        # What follows a takeover may well be the power going off.
        self.store.flush()
        return (
            f"kept {frames} frames of the last {window.seconds_before:g} s, "
            f"and will keep those of the next {window.seconds_after:g} s"
        )

    def _export(self, request: Any) -> str:
        if not request.folder:
            raise PerceptionError("name the batch's folder")
        wanted = validated(Request, {"count": request.count}, "export")
        folder = Path(request.folder).expanduser()
        batch = export_batch([self._folder], wanted, folder, request.format or "coco")
        done = f"wrote {len(batch.frames)} frames to {folder.resolve()}"
        return "; ".join([done, *batch.warnings])


def _skip(job: _Job) -> None:
    job.stream.settle(job.received, FrameStatus.SKIPPED)
