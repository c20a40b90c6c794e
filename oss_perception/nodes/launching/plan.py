"""Which nodes a launch starts, with what parameters, and what their exits mean. Needs no ROS."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oss_perception.core.detections import DEFAULT_MIN_SCORE
from oss_perception.errors import PerceptionError
from oss_perception.filtering.policy import Policy
from oss_perception.nodes.launching import settings as sources
from oss_perception.nodes.launching.environment import MISCONFIGURED
from oss_perception.nodes.launching.settings import RosParameters, Settings
from oss_perception.nodes.parameters import PARAMETERS, TRANSLATION
from oss_perception.support.documents import validated
from oss_perception.tracking.tracker import WEAKEST_SCORE

_log = logging.getLogger(__name__)

# Each node's validated parameters. Those that nothing has set are left out.
Plan = dict[str, dict[str, Any]]

NAMESPACE_ARGUMENT = "ros_namespace"
# Launch itself reads these.
_LAUNCH_ARGUMENTS = (
    "emulate_tty",
    "launch-prefix",
    "launch-prefix-filter",
    "sigkill_timeout",
    "sigterm_timeout",
)
# On a vehicle, trouble with the logger's disk must not stop perception.
_DISPENSABLE_NODES = ("logger",)
_NEED_OUR_MODEL = ("model", "backend", "min_score", "threads")


@dataclass(frozen=True)
class Argument:
    """A launch argument, as `--show-args` lists it. Its `default` is None if it is required."""

    name: str
    default: str | None
    description: str


@dataclass(frozen=True)
class Request:
    """All that a launch was told.

    Attributes:
        arguments: The launch arguments that were given, and those of a file that includes ours.
        global_parameters: What that file set for all nodes: (name, value) pairs and file paths.
        defaults: The launch file's own defaults, as arguments. Any other setting overrides them.
    """

    arguments: Mapping[str, str]
    global_parameters: Iterable[tuple[str, object] | str] = ()
    defaults: Mapping[str, str] = field(default_factory=dict)

    @property
    def namespace(self) -> str:
        """Where the nodes run, such as `/` or `/front`."""
        return "/" + self.arguments.get(NAMESPACE_ARGUMENT, "").strip("/")


def node_arguments(defaults: Mapping[str, str]) -> list[Argument]:
    """A launch argument for each node parameter. `defaults` replace the parameters' own."""
    arguments = {
        "config": Argument("config", "", "A parameter file, such as config/perception.yaml."),
        NAMESPACE_ARGUMENT: Argument(NAMESPACE_ARGUMENT, "/", "The namespace of the nodes."),
        "use_sim_time": Argument("use_sim_time", "false", "Follow /clock."),
    }
    for node, schema in PARAMETERS.items():
        for name, parameter in schema.model_fields.items():
            default = defaults.get(name, _as_argument(parameter.default))
            first = arguments.setdefault(name, Argument(name, default, parameter.description or ""))
            if first.default != default:
                description = f"{first.description} The {node}'s default is {default}."
                arguments[name] = Argument(name, first.default, description)
    return list(arguments.values())


def _as_argument(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def check_arguments(given: Iterable[str], declared: Iterable[Argument], is_included: bool) -> None:
    """Refuse an argument that nothing reads. One that includes our file may have its own."""
    known = {argument.name for argument in declared}
    for name in sorted(set(given) - known - set(_LAUNCH_ARGUMENTS)):
        problem = f"{name} is not an argument of our launch file{sources.suggestion(name, known)}"
        if not is_included:
            raise PerceptionError(problem)
        if sources.closest(name, known):
            _log.warning(problem)


def plan_nodes(request: Request) -> Plan:
    """The nodes to start, each with its parameters.

    Raises:
        PerceptionError: If a setting is wrong, or could not take effect.
    """
    settings = _gather(request)
    _share_cameras(settings)
    _chain_behind_filter(settings)
    plan = {node: _validate(node, values) for node, values in settings.items()}
    _default_policies(plan)
    if value_of(plan, "filter", "detection_topics"):
        _use_another_detector(plan, request.defaults.get("model"))
    else:
        _use_our_detector(plan)
    return plan


def _gather(request: Request) -> Settings:
    """Arguments override the `config` file, which overrides the global parameters."""
    layers = [
        sources.from_values(dict([one]))
        if isinstance(one, tuple)
        else sources.from_shared_file(Path(one), request.namespace)
        for one in request.global_parameters
    ]
    if config := request.arguments.get("config"):
        layers.append(sources.from_config(Path(config).expanduser(), request.namespace))
    settings: Settings = {node: {} for node in PARAMETERS}
    defaults = sources.from_arguments(request.defaults)
    arguments = sources.from_arguments(request.arguments)
    for node, values in settings.items():
        values.update(defaults[node])
        for layer in layers:
            # A copy of config/perception.yaml spells out every default, which chooses nothing.
            values.update(
                (name, value)
                for name, value in layer[node].items()
                if name not in defaults[node] or not _is_default(node, name, value)
            )
        values.update(arguments[node])
    return settings


def _is_default(node: str, name: str, value: object) -> bool:
    default = PARAMETERS[node].model_fields[name].default
    return _as_argument(value).lower() == _as_argument(default).lower()


def _share_cameras(settings: Settings) -> None:
    """The nodes find each other's topics by their cameras, so all need the same."""
    named = {node: one["image_topics"] for node, one in settings.items() if "image_topics" in one}
    if not named:
        return
    first, cameras = next(iter(named.items()))
    for node, values in settings.items():
        if values.setdefault("image_topics", cameras) != cameras:
            raise PerceptionError(
                f"image_topics is {cameras} for the {first}, but {named[node]} for the {node}; "
                "give all nodes the same, or give it only once"
            )


def _chain_behind_filter(settings: Settings) -> None:
    """Only the filter reads another detector. The other nodes listen to it, as behind ours."""
    if settings["filter"].get("detection_topics"):
        for node in settings.keys() - {"filter"}:
            for name in ("detection_topics", *TRANSLATION):
                value = settings[node].pop(name, None)
                if value and not settings["filter"].get(name):
                    raise PerceptionError(f"{name} has no effect on the {node}; give it the filter")


def _validate(node: str, values: Mapping[str, object]) -> dict[str, Any]:
    of_ros = {name: values[name] for name in values if name in RosParameters.model_fields}
    own = {name: values[name] for name in values if name not in of_ros}
    where = f"{node} parameters"
    checked = (validated(PARAMETERS[node], own, where), validated(RosParameters, of_ros, where))
    # ROS can't tell the type of an empty list, and the default of each is empty anyway.
    return {
        name: value
        for part in checked
        for name, value in part.model_dump(exclude_unset=True).items()
        if value != []
    }


def value_of(plan: Plan, node: str, name: str) -> Any:
    """What the node will take for the parameter, set or not."""
    return plan[node].get(name, PARAMETERS[node].model_fields[name].default)


def _default_policies(plan: Plan) -> None:
    """The logger follows the filter, since the model's folder need not have a policy."""
    if not value_of(plan, "filter", "policy"):
        plan["filter"]["policy"] = value_of(plan, "detector", "model")
    if not value_of(plan, "logger", "policy"):
        plan["logger"]["policy"] = _filters_policies(plan)[0]


def _filters_policies(plan: Plan) -> list[str]:
    return list(value_of(plan, "filter", "camera_policies")) or [value_of(plan, "filter", "policy")]


def _use_another_detector(plan: Plan, default_model: str | None) -> None:
    """Our detector node still watches the image, since the filter must know the camera's health."""
    detector = plan["detector"]
    # The model's folder may be where the policy is.
    if detector.get("model") in (value_of(plan, "filter", "policy"), default_model):
        detector.pop("model", None)
    # Copies of an earlier config/perception.yaml spell out this former default.
    if detector.get("min_score") == DEFAULT_MIN_SCORE:
        del detector["min_score"]
    for name in _NEED_OUR_MODEL:
        if name in detector and not _is_default("detector", name, detector[name]):
            raise PerceptionError(
                f"{name} has no effect with detection_topics, where our detector runs no model"
            )
    detector["watch_only"] = True


def _use_our_detector(plan: Plan) -> None:
    if not value_of(plan, "detector", "model"):
        raise PerceptionError("name the model: model:=FOLDER, or model:=starter to try it out")
    for node, name in (("filter", "source"), ("detector", "watch_only")):
        if plan[node].get(name):
            raise PerceptionError(f"{name} is for another detector; give its detection_topics too")
    covered = [Policy.load(path).min_score for path in _filters_policies(plan)]
    needed = min(WEAKEST_SCORE, *covered)
    if plan["detector"].get("min_score", 0) > WEAKEST_SCORE:
        _log.warning(
            f"min_score is lowered to {needed:g}, for the tracker. What planning gets is set by "
            "the policy's own min_score"
        )
    plan["detector"]["min_score"] = min(value_of(plan, "detector", "min_score"), needed)


def failure_on_vehicle(node: str, status: int) -> str | None:
    """Why a node's exit with `status` ends the launch, or None if the node starts again."""
    if status == MISCONFIGURED and node not in _DISPENSABLE_NODES:
        return f"the {node}'s settings are wrong; its message is above"
    return None


def failure_in_replay(node: str, status: int) -> str | None:
    """As `failure_on_vehicle`. A node's death loses frames, unless it asks for another try."""
    if status == os.EX_TEMPFAIL:
        return None
    return f"the replay failed: the {node} ended with status {status}"
