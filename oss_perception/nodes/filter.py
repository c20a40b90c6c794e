"""The filter node: raw detections in, what planning may see and how far to believe it out."""

import logging
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rclpy.parameter import Parameter
from std_msgs.msg import Float32, Header
from vision_msgs.msg import Detection2DArray

from oss_perception.core.arrays import Bools, count
from oss_perception.core.camera_state import UNUSABLE_STATES, CameraHealth, may_publish
from oss_perception.core.detections import Detections
from oss_perception.errors import PerceptionError
from oss_perception.filtering.policy import has_finite_uncertainty
from oss_perception.io.detection_messages import autoware
from oss_perception.msg import Detections as DetectionsMessage
from oss_perception.msg import FrameStatus, Status
from oss_perception.nodes.adapters import native
from oss_perception.nodes.adapters.autoware import serialise_for_fusion
from oss_perception.nodes.adapters.foreign import Foreign
from oss_perception.nodes.adapters.incoming import DetectionReader
from oss_perception.nodes.adapters.received import Received
from oss_perception.nodes.logic.activity import Activity, Report, latency_ms
from oss_perception.nodes.logic.camera_filter import CameraFilter, Filtered
from oss_perception.nodes.logic.overrides import LoadedPolicy, OverrideFile
from oss_perception.nodes.logic.trust import Assessment
from oss_perception.nodes.parameters import FilterParameters
from oss_perception.nodes.runtime.base import PipelineNode
from oss_perception.nodes.runtime.inputs import message_class
from oss_perception.nodes.runtime.judged_input import JudgedInput
from oss_perception.nodes.runtime.services import serve
from oss_perception.nodes.runtime.status_output import StatusOutput
from oss_perception.srv import LoadPolicy

_log = logging.getLogger(__name__)


class _Frame(NamedTuple):
    received: Received
    filtered: Filtered


class _Stream:
    def __init__(self, node: "FilterNode", index: int) -> None:
        settings = node.settings
        topics = node.topics[index]
        self._node = node
        self.image_topic = topics.image
        self.filter = CameraFilter(node.policies[topics.image].policy)
        self.activity = Activity(
            "refused",
            "withheld",
            "passed_unfiltered",
            "not_finite",
            stall_message="detections arrive, but none go on to planning",
        )
        self._status = node.status_outputs[index]
        self._planning = node.output(Detection2DArray, topics["detections"])
        self._all = node.output(Detection2DArray, topics["detections_all"])
        self._boxless = node.output(FrameStatus, topics["boxless"])
        self._marked = node.output(DetectionsMessage, topics["marked"])
        self._latency = node.output(Float32, topics["latency_ms"])
        self._fusion = None
        if settings.autoware_topics:
            self._fusion = node.output(
                message_class(autoware.TYPE), settings.autoware_topics[index]
            )
        source = settings.detection_topics[index] if settings.detection_topics else topics["raw"]
        self._input = JudgedInput(
            node, topics, source, node.reader, self, after=self._marked.get_subscription_count
        )

    def prepare(self, received: Received) -> tuple[_Frame, bool]:
        """See `Consumer`."""
        filtered = self.filter(received.detections)
        is_empty = not self._node.settings.shadow and not filtered.marked.is_kept.any()
        return _Frame(received, filtered), is_empty

    def judged(self, health: CameraHealth) -> None:
        """See `Consumer`."""

    def refused_by_detector(self, header: Header, health: CameraHealth) -> None:
        """See `Consumer`."""
        self._status.publish(self._assess(health), header)
        if health.state == "degraded":
            self._tell_logger(header, health)

    def _tell_logger(self, header: Header, health: CameraHealth) -> None:
        """No list may go out of a poor view with no boxes, yet it is a frame to learn from."""
        self._boxless.publish(
            FrameStatus(
                header=header,
                outcome=FrameStatus.REFUSED,
                reason=health.reason,
                camera=health.state,
            )
        )

    def untranslated(self, received: Received) -> None:
        """See `Consumer`."""
        if self._node.settings.shadow and isinstance(received, Foreign):
            self._planning.publish(received.unchanged())

    def deliver(self, frame: _Frame, health: CameraHealth) -> None:
        """See `Consumer`."""
        received, filtered = frame
        # The status goes first, so that planning has it when the boxes come.
        status = self._status.publish(self._assess(health), received.header)
        frame_size = filtered.marked.frame_size or self._input.frame_size
        marked = filtered.marked.with_columns({"camera": health.state, "frame_size": frame_size})
        shadow = self._node.settings.shadow
        untouched = received if shadow and isinstance(received, Foreign) else None
        forwarded = filtered.covered if shadow else marked.is_kept
        if untouched:
            forwarded = np.ones(len(marked), bool)

        def send(publisher: Any, chosen: Bools) -> bool:
            if not (shadow or may_publish(health.state, count(chosen))):
                return False
            publisher.publish(
                untouched.unchanged() if untouched else received.rescored(marked, chosen)
            )
            return True

        was_sent = send(self._planning, forwarded)
        latency = latency_ms(self._node.now_ns(), received.stamp_ns)
        if self._fusion and untouched and untouched.message_type == autoware.TYPE:
            self._fusion.publish(untouched.data)
        elif self._fusion and health.state == "ok":
            # Fusion deletes what we don't confirm, so even a part of the boxes is not safe.
            self._fusion.publish(
                serialise_for_fusion(marked[forwarded], received.stamp_ns, received.header.frame_id)
            )
        if shadow or may_publish(health.state, len(marked)):
            self._marked.publish(native.to_marked(marked, received, forwarded, status))
        elif health.state not in UNUSABLE_STATES:
            self._tell_logger(received.header, health)
        if self._all.get_subscription_count():
            send(self._all, filtered.covered)
        if was_sent and latency is not None:
            self._latency.publish(Float32(data=latency))
        self.activity.count("processed" if was_sent else "withheld", latency=latency)
        self.activity.count("passed_unfiltered", int(filtered.is_unfiltered))
        self.activity.count("not_finite", count(filtered.covered & ~has_finite_uncertainty(marked)))
        if failure := self.filter.reasons.get("unfiltered"):
            self.activity.note_error(failure)

    def _assess(self, health: CameraHealth | None = None) -> Assessment:
        return self._input.assess(health).adding(self.filter.reasons, self.filter.warnings)

    def tick(self) -> None:
        self._input.tick()
        self._status.keep_alive(self._assess)

    def report(self) -> Report:
        assessment = self._assess()
        values = {
            "trusted": not assessment.reasons,
            "camera": assessment.camera,
            "shadow": self._node.settings.shadow,
            **self.filter.values(),
        }
        return self.activity.report(
            values,
            error=assessment.reasons.get("unfiltered", ""),
            warning=assessment.all_but_silence,
            silence=assessment.reasons.get("silent", ""),
        )


class FilterNode(PipelineNode[FilterParameters, _Stream]):
    """Applies each camera's policy, and tells planning whether it can believe the result.

    Attributes:
        policies: The policy in force, by image topic. Empty until the node is configured.
        status_outputs: Each camera's publisher of the status.
        reader: Reads the detections. It is there once the node is configured.
    """

    def __init__(self) -> None:
        super().__init__("filter", FilterParameters)
        self.policies: dict[str, LoadedPolicy] = {}
        self.status_outputs = [
            StatusOutput(self, topics["status"], partial(self._name_policy, topics.image))
            for topics in self.topics
        ]
        self._override_file = OverrideFile(self.get_fully_qualified_name(), self.settings)
        self._overrides = self._override_file.read()
        if self._overrides.shadow is not None:
            self.set_parameters([Parameter("shadow", value=self._overrides.shadow)])
        serve(self, LoadPolicy, "~/load_policy", self._load_policy)

    def _name_policy(self, image_topic: str, status: Status) -> None:
        status.shadow = self.settings.shadow
        if loaded := self.policies.get(image_topic):
            status.policy = loaded.path
            status.policy_digest = loaded.digest

    def _read_policy(self, path: str) -> LoadedPolicy:
        if not path:
            raise PerceptionError(
                "the filter needs a policy: policy:=FILE, a model folder, or starter"
            )
        loaded = LoadedPolicy.load(path)
        if self.settings.detection_topics:
            loaded.policy.require_fit_for(Detections.empty(self.settings.source))
        return loaded

    def load(self) -> None:
        """Read each camera's policy, unless `load_policy` has given it another."""
        settings = self.settings
        self.reader = DetectionReader(settings)
        paths = settings.camera_policies or [settings.policy] * len(settings.image_topics)
        self.policies = {
            topic: self._overrides.policies.get(topic) or self._read_policy(path)
            for topic, path in zip(settings.image_topics, paths, strict=True)
        }
        for topic, loaded in self._overrides.policies.items():
            _log.info("%s keeps the policy that load_policy gave it: %s", topic, loaded.path)
        if settings.autoware_topics:
            message_class(autoware.TYPE)
            # Generates the serialiser now, not on the first frame.
            serialise_for_fusion(Detections.empty(""), 0, "")

    def unload(self) -> None:
        """Forget the policies."""
        self.policies = {}

    def start(self) -> list[_Stream]:
        """Listen to our detector, or to the one that `detection_topics` names."""
        return [_Stream(self, index) for index in range(len(self.topics))]

    def tick(self) -> None:
        """Keep the status coming."""
        for stream in self.streams:
            stream.tick()
        if not self.streams:
            for output in self.status_outputs:
                output.keep_alive(None)

    def switch(self, settings: FilterParameters) -> None:
        """Turn `shadow` on or off."""
        super().switch(settings)
        self.get_logger().info(f"shadow is {'on' if settings.shadow else 'off'}")
        self._remember(shadow=settings.shadow)

    def _remember(self, **changes: object) -> str:
        self._overrides = self._overrides.model_copy(update=changes)
        if warning := self._override_file.write(self._overrides):
            _log.warning(warning)
        return warning

    def _load_policy(self, request: Any) -> str:
        chosen = [one for one in self.streams if request.image_topic in ("", one.image_topic)]
        try:
            if not chosen:
                raise PerceptionError(
                    f"the filter is not active for a camera {request.image_topic!r}"
                )
            loaded = self._read_policy(request.path)
            successors = [stream.filter.successor(loaded.policy) for stream in chosen]
        except (PerceptionError, OSError) as error:
            raise PerceptionError(f"refused, and the old policy stays: {error}") from error
        for stream, successor in zip(chosen, successors, strict=True):
            stream.filter = successor
        given = {stream.image_topic: loaded for stream in chosen}
        self.policies |= given
        warning = self._remember(policies=self._overrides.policies | given)
        done = f"now set to {loaded.policy.budget.in_words()}"
        _log.info("%s, from %s", done, loaded.path)
        return f"{done}; {warning}" if warning else done
