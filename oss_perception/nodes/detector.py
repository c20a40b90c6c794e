"""The detector node: images in, boxes with their raw uncertainties out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header

from oss_perception.detector.core import Detector
from oss_perception.errors import FrameError, PerceptionError, describe
from oss_perception.io.encodings import decode_message
from oss_perception.io.images import is_blank
from oss_perception.io.messages import deserialise
from oss_perception.io.stamps import to_ns
from oss_perception.msg import Detections, FrameStatus
from oss_perception.nodes.base import PipelineNode
from oss_perception.nodes.convert import header_of, image_checksum, to_message
from oss_perception.nodes.health import Health, latency_ms
from oss_perception.nodes.inputs import IMAGES
from oss_perception.nodes.parameters import DetectorParameters
from oss_perception.nodes.topics import Topics, topics_of
from oss_perception.nodes.worker import NewestFirst


class _Camera:
    def __init__(self, node: "DetectorNode", topics: Topics) -> None:
        self.health = Health("skipped", "refused")
        self.detections = node.output(Detections, topics["raw"])
        self._frames = node.output(FrameStatus, topics["frames"])
        self.input = node.listen(
            topics.image,
            IMAGES,
            partial(node.on_image, self),
            self.detections.get_subscription_count,
        )

    def settle(
        self, header: Header, outcome: str, reason: str = "", latency: float | None = None
    ) -> None:
        """Every frame that arrives ends here, exactly once."""
        self.health.count(outcome, error=reason, latency=latency)
        self._frames.publish(FrameStatus(header=header, outcome=outcome, reason=reason))


_Job = tuple[_Camera, Any]


class DetectorNode(PipelineNode[DetectorParameters]):
    def __init__(self) -> None:
        super().__init__("detector", DetectorParameters)

    def load(self) -> None:
        settings = self.settings
        if not settings.model:
            raise PerceptionError("name the model: model:=FOLDER, or model:=starter to try it out")
        # Its start-up check is also the warm-up.
        self._detector = Detector.load(
            settings.model,
            backend=settings.backend,
            min_score=settings.min_score,
            threads=settings.threads,
        )

    def unload(self) -> None:
        del self._detector

    def start(self) -> None:
        self._worker = NewestFirst[_Job](self._detect, self._skip)
        self._cameras = [_Camera(self, topics) for topics in topics_of(self.settings.image_topics)]

    def stop(self) -> None:
        self._worker.stop()

    def on_image(self, camera: _Camera, data: bytes, message_type: str) -> None:
        try:
            self._worker.offer(
                camera, (camera, deserialise(data, message_type, camera.input.topic))
            )
        except FrameError as error:
            camera.settle(Header(), FrameStatus.REFUSED, str(error))

    def _skip(self, job: _Job) -> None:
        job[0].settle(header_of(job[1]), FrameStatus.SKIPPED)

    def _detect(self, job: _Job) -> None:
        camera, message = job
        header = header_of(message)
        try:
            image = decode_message(message, camera.input.topic)
            if is_blank(image):
                raise FrameError(f"{camera.input.topic}: the frame is blank; is the camera blind?")
            camera.detections.publish(
                to_message(self._detector(image), header, image_checksum(message))
            )
        except Exception as error:  # whatever went wrong, no message may claim a clear road
            camera.settle(header, FrameStatus.REFUSED, describe(error))
        else:
            camera.settle(
                header,
                FrameStatus.PROCESSED,
                latency=latency_ms(self.now_ns(), to_ns(header.stamp)),
            )

    def statuses(self) -> Iterator[tuple[str, DiagnosticStatus]]:
        about = {"backend": self._detector.backend.name, "model": self._detector.model.fingerprint}
        for camera in self._cameras:
            yield camera.input.topic, camera.health.report(camera.input.complaint(), values=about)
