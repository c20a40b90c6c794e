"""Every node parameter, declared once. Descriptors, `config/` and the docs follow from here."""

from pydantic import Field, model_validator
from pydantic.config import JsonDict

from oss_perception.detector.backends import BackendName
from oss_perception.io.detection_messages import NetworkFit
from oss_perception.nodes.topics import DEFAULT_CAMERA, DEFAULT_ODOMETRY, STATIC_TRANSFORMS
from oss_perception.store.writer import Limits
from oss_perception.support.documents import Schema
from oss_perception.support.names import slug
from oss_perception.tracking.tracker import WEAKEST_SCORE

# Marks a parameter that may be set while the node runs.
SWITCHABLE: JsonDict = {"switchable": True}
# What describes another detector's messages, for the node that reads them.
TRANSLATION = ("class_map", "network_size", "network_fit")
_HANG_TIMEOUT = "Exit, to be restarted, after this many seconds stuck on one frame."


class Parameters(Schema):
    """What every node has. A list has one entry for each camera, or none."""

    image_topics: list[str] = Field(
        [DEFAULT_CAMERA], min_length=1, description="One raw or compressed topic for each camera."
    )
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager.")
    lockstep: bool = Field(
        False, description="For replay: take no input until the next node listens."
    )
    hang_timeout: float = Field(5.0, gt=0, le=1e6, description=_HANG_TIMEOUT)

    @model_validator(mode="after")
    def _one_for_each_camera(self) -> "Parameters":
        cameras = len(self.image_topics)
        if len(set(map(slug, self.image_topics))) < cameras:
            raise ValueError("image_topics names a camera twice")
        for name, value in self:
            if isinstance(value, list) and value and len(value) != cameras:
                raise ValueError(f"{name} needs one entry for each of the {cameras} image_topics")
        return self


class ImageParameters(Parameters):
    """For the nodes that take images."""

    frozen_check: bool = Field(
        True, description="Call a repeated image frozen. Switch it off for a simulator."
    )
    bit_depth: int = Field(
        0, description="The bits that a 16-bit camera uses, from 8 to 16; 0 to estimate them."
    )

    @model_validator(mode="after")
    def _possible_bit_depth(self) -> "ImageParameters":
        if self.bit_depth and not 8 <= self.bit_depth <= 16:
            raise ValueError("bit_depth must be from 8 to 16, or 0")
        return self


class AgeParameters(Parameters):
    """For the nodes that judge whether a frame is recent."""

    max_age: float = Field(
        0.5, ge=0, description="A frame is stale this many seconds after its stamp; 0 for never."
    )

    @property
    def age_limit(self) -> float:
        """`max_age`, or 0 in lockstep, where a recording keeps its old stamps."""
        return 0.0 if self.lockstep else self.max_age


class DetectorParameters(AgeParameters, ImageParameters):
    """The detector node's."""

    model: str = Field("", description="A model folder, or `starter`. Required to detect.")
    watch_only: bool = Field(
        False, description="Behind another detector: load no model, and only judge the camera."
    )
    backend: BackendName = Field(
        "auto", description="`auto`, `tensorrt`, `tensorrt-fp32`, `openvino` or `onnxruntime`."
    )
    min_score: float = Field(
        WEAKEST_SCORE,
        ge=0,
        le=1,
        description="Publish boxes from this score. The weak ones are for the tracker alone.",
    )
    threads: int = Field(
        0, ge=0, le=256, description="CPU threads for each frame; 0 for one a core."
    )

    @model_validator(mode="after")
    def _no_model_to_watch(self) -> "DetectorParameters":
        if self.watch_only and self.model:
            raise ValueError("watch_only loads no model, so `model` can't take effect")
        return self


class DownstreamParameters(Parameters):
    """For the nodes that take detections, ours or another detector's."""

    detection_topics: list[str] = Field(
        [], description="Another detector's topics, one for each camera."
    )
    source: str = Field("", description="That detector's name, as `fit --source` gave it.")
    class_map: str = Field(
        "", description="Names for its class ids: `0=person,2=car`, or a YAML file of such pairs."
    )
    network_size: str = Field(
        "", description="`WIDTHxHEIGHT` of its network's input, if its boxes are in those pixels."
    )
    network_fit: NetworkFit = Field(
        "", description="How it fits the image into that: `stretch`, `pad_evenly` or `pad_after`."
    )

    @model_validator(mode="after")
    def _another_detector_to_translate(self) -> "DownstreamParameters":
        for name in TRANSLATION:
            if getattr(self, name) and not self.detection_topics:
                raise ValueError(f"{name} is for another detector; give its detection_topics too")
        return self


class TrustParameters(DownstreamParameters, AgeParameters):
    """For the nodes that publish a status."""

    max_silence: float = Field(
        0.5, gt=0, description="The input is silent after this many seconds without a frame."
    )


class FilterParameters(TrustParameters):
    """The filter node's."""

    policy: str = Field(
        "", description="A policy file, a model folder with one, or `starter`. Required."
    )
    camera_policies: list[str] = Field(
        [], description="A policy for each camera, in place of `policy`."
    )
    shadow: bool = Field(
        False, description="Mark boxes, but discard none.", json_schema_extra=SWITCHABLE
    )
    autoware_topics: list[str] = Field(
        [], description="Also publish for Autoware's fusion, on one `rois` topic for each camera."
    )

    @model_validator(mode="after")
    def _no_loop(self) -> "FilterParameters":
        topics = [*self.autoware_topics, *dict.fromkeys(self.detection_topics)]
        if len(set(topics)) < len(topics):
            raise ValueError(
                "autoware_topics must differ from each other and from detection_topics"
            )
        return self


class TrackerParameters(TrustParameters):
    """The tracker node's."""

    camera_info_topics: list[str] = Field(
        [], description="Each camera's `CameraInfo`. Default: `camera_info` beside its images."
    )
    camera_files: list[str] = Field(
        [], description="A ROS or KITTI calibration for each camera, in place of `CameraInfo`."
    )
    camera_heights: list[float] = Field(
        [], description="Each camera's metres above the road. It overrides its transform's."
    )
    camera_pitches: list[float] = Field(
        [], description="The degrees by which each looks down. With these, no transform is read."
    )
    vehicle_frame: str = Field(
        "", description="A frame on the ground. Default: `base_footprint`, or else `base_link`."
    )
    transforms_topic: str = Field(
        STATIC_TRANSFORMS, min_length=1, description="The static transforms."
    )
    odometry_topic: str = Field(
        DEFAULT_ODOMETRY, description="The vehicle's own motion, which is used if it comes."
    )
    tracker_settings: str = Field("", description="A YAML file of the tracker's own settings.")

    @model_validator(mode="after")
    def _one_source_of_each(self) -> "TrackerParameters":
        if self.camera_pitches and not self.camera_heights:
            raise ValueError("camera_pitches needs camera_heights")
        if self.camera_files and self.camera_info_topics:
            raise ValueError("camera_info_topics has no effect beside camera_files")
        if self.camera_pitches and self.vehicle_frame:
            raise ValueError("vehicle_frame has no effect beside camera_pitches")
        return self


class LoggerParameters(DownstreamParameters, ImageParameters):
    """The logger node's."""

    # It runs at a low priority, and may have to wait for the disk.
    hang_timeout: float = Field(60.0, gt=0, le=1e6, description=_HANG_TIMEOUT)
    store: str = Field("~/.ros/oss_perception/store", description="The store's folder.")
    max_gb: float = Field(
        0.0, ge=0, le=1e6, description="The store's size limit; 0 keeps its own, at first 20 GB."
    )
    min_free_gb: float = Field(
        Limits().min_free_gb, ge=0, le=1e6, description="The disk space to leave free."
    )
    policy: str = Field(
        "", description="A policy, for its protected classes. Launch gives it the filter's."
    )
    reference: str = Field("", description="A labelled set to publish the running OSS against.")
    recording: str = Field(
        "", description="The name that frames keep as their origin. Default: the start time."
    )


PARAMETERS: dict[str, type[Parameters]] = {
    "detector": DetectorParameters,
    "filter": FilterParameters,
    "tracker": TrackerParameters,
    "logger": LoggerParameters,
}
