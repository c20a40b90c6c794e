"""What the launch files decide. It needs neither `launch` nor ROS."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from oss_perception import Policy
from oss_perception.errors import PerceptionError
from oss_perception.nodes.launching.environment import MISCONFIGURED, keep_to_this_machine
from oss_perception.nodes.launching.plan import (
    Request,
    check_arguments,
    failure_in_replay,
    failure_on_vehicle,
    node_arguments,
    plan_nodes,
)
from oss_perception.nodes.launching.replay_plan import REPLAY_DEFAULTS, plan_replay
from oss_perception.nodes.parameters import PARAMETERS
from oss_perception.tracking.tracker import WEAKEST_SCORE

EXAMPLE_CONFIG = Path(__file__).parents[1] / "config/perception.yaml"
OTHER_DETECTOR = {"detection_topics": "/yolo", "source": "yolo", "policy": "policy.json"}


def section(pattern, **values):
    return yaml.safe_dump({pattern: {"ros__parameters": values}})


@pytest.fixture
def config(tmp_path):
    def config(*texts):
        (tmp_path / "config.yaml").write_text("".join(texts))
        return str(tmp_path / "config.yaml")

    return config


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("oss_perception"), "propagate", True)
    return caplog


def plan(**arguments):
    return plan_nodes(Request({"model": "starter"} | arguments))


@pytest.mark.parametrize(
    "text",
    [
        section("/front/filter", shadow=True),
        section("front/filter", shadow=True),
        section("/*/filter", shadow=True),
        section("/front/*", shadow=True),
        section("/**", shadow=True),
        "/front:\n  filter:\n    ros__parameters:\n      shadow: true\n",
        "/**:\n  filter:\n    ros__parameters:\n      shadow: yes\n",
        section("/front/filter", shadow=True) + section("/rear/filter", shadow=False),
        section("/**/filter", shadow=True) + section("/rear/filter", shadow=False),
        section("/**", shadow=False) + section("/front/filter", shadow=True),
        section("/**", shadow=True) + section("/**", threads=1),
        section("/**", shadow=True) + section("/box_filter", model="a", size=3),
    ],
)
def test_a_filter_that_was_set_to_shadow_is_in_shadow(config, text):
    nodes = plan(config=config(text), ros_namespace="/front")
    assert nodes["filter"]["shadow"] is True
    assert "shadow" not in nodes["detector"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (section("/**/filtr", shadow=True), "did you mean filter"),
        (section("/**/Filter", shadow=True, other=1), "did you mean filter"),
        (section("/front", shadow=True), "/front has our parameters"),
        (section("/**/filter", shadwo=True), "did you mean shadow"),
        (section("/**", shadwo=True), "did you mean shadow"),
        (section("/**/detector", shadow=True), "shadow is not a parameter of detector"),
        (section("/**", filter={"shadow": True}), "filter.shadow is not a parameter"),
        (section("filter", shadow=True), "/filter does not apply in the namespace /front"),
        (section("/*", shadow=True), "shadow would stay unset"),
        (section("/**", threads=1) + section("/frnot/filter", shadow=True), "would stay unset"),
        (section("/planner", speed=3), "no section is for our nodes"),
        (section("/front/filt*", shadow=True), "not a node's name"),
        (section("/**/filter", shadow="maybe"), "shadow: Input should be a valid boolean"),
        (section("/**", use_sim_time="maybe"), "use_sim_time: Input should be a valid boolean"),
        ("/**/filter:\n  ros_parameters:\n    shadow: true\n", "line 3: expected a node's name"),
        ("/**/filter:\n  ros__parameters:\n  shadow: true\n", "line 3: expected a node's name"),
        ("ros__parameters:\n  shadow: true\n", "not a node's name"),
        ("- shadow\n", "line 1: expected a node's name"),
        ("a: [\n", "not valid YAML"),
        ("a: &a [1]\nb: *a\n", "ROS reads no aliases"),
        ("[" * 2000, "nested deeper"),
    ],
)
def test_a_config_that_cannot_take_effect_is_refused(config, text, message):
    with pytest.raises(PerceptionError, match=message):
        plan(config=config(text), ros_namespace="/front")


def test_another_namespaces_section_is_fine_once_ours_is_named(config):
    path = config(section("/rear/filter", shadow=True), section("/front/filter"))
    assert "shadow" not in plan(config=path, ros_namespace="front")["filter"]


def test_the_later_section_wins_as_in_ros_with_a_warning_if_it_is_the_wider(config, warnings):
    plan(config=config(section("/**", shadow=False), section("/filter", shadow=True)))
    assert not warnings.messages
    path = config(section("/filter", shadow=True), section("/**", shadow=False))
    assert plan(config=path)["filter"]["shadow"] is False
    assert "shadow of /filter is overridden by /**" in warnings.text


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_config_sets_nothing(config, text):
    assert plan(config=config(text)) == plan()


def test_the_example_config_changes_nothing():
    with_file = plan(config=str(EXAMPLE_CONFIG))
    for node, parameters in plan().items():
        assert PARAMETERS[node](**with_file[node]) == PARAMETERS[node](**parameters)


def test_arguments_override_the_config_and_that_overrides_global_parameters(config, tmp_path):
    (tmp_path / "all.yaml").write_text(section("/**", threads=1, max_gb=1, robot="a", shadow=True))
    arguments = {
        "model": "starter",
        "config": config(section("/**", threads=2, max_gb=2, use_sim_time=True)),
        "threads": "3",
        "use_sim_time": "false",
        "max_gb": "",
    }
    nodes = plan_nodes(Request(arguments, [str(tmp_path / "all.yaml"), ("autostart", False)]))
    assert nodes["detector"]["threads"] == 3
    assert nodes["logger"]["max_gb"] == 2
    assert nodes["filter"]["shadow"] is True
    assert {(one["use_sim_time"], one["autostart"]) for one in nodes.values()} == {(False, False)}


def test_a_name_that_looks_like_a_number_stays_as_typed(config):
    path = config("/logger:\n  ros__parameters:\n    recording: 0755\n")
    assert plan(config=path)["logger"]["recording"] == "0755"


@pytest.mark.parametrize("text", ["/a,/b", "[/a, /b]", "['/a', \"/b\"]", "/a, /b,"])
def test_a_list_argument(text):
    assert plan(image_topics=text)["logger"]["image_topics"] == ["/a", "/b"]


def test_all_nodes_get_the_same_cameras(config):
    cameras = section("/detector", image_topics=["/a", "/b"])
    assert plan(config=config(cameras))["filter"]["image_topics"] == ["/a", "/b"]
    with pytest.raises(PerceptionError, match="give all nodes the same"):
        plan(config=config(cameras, section("/logger", image_topics=["/b", "/a"])))


def test_the_policy_is_the_models_and_the_detector_lists_the_weak_boxes_too(warnings):
    nodes = plan(min_score="0.99")
    assert nodes["filter"]["policy"] == nodes["logger"]["policy"] == "starter"
    assert nodes["detector"]["min_score"] == min(Policy.load().min_score, WEAKEST_SCORE)
    assert "min_score is lowered" in warnings.text


def test_the_logger_takes_the_filters_policy_since_the_model_may_have_none(config):
    in_file = config(section("/**/filter", policy="starter"))
    for given in ({"camera_policies": "starter"}, {"config": in_file}):
        assert plan_nodes(Request({"model": "unfitted"} | given))["logger"]["policy"] == "starter"
    own = config(section("/**/logger", policy="own.json"))
    assert plan(config=own)["logger"]["policy"] == "own.json"


@pytest.mark.parametrize("extra", [{}, {"config": str(EXAMPLE_CONFIG)}])
def test_behind_another_detector_ours_only_watches(extra):
    nodes = plan_nodes(Request(OTHER_DETECTOR | extra))
    detector = PARAMETERS["detector"](**nodes["detector"])
    assert detector.watch_only and not detector.model
    assert nodes["filter"]["detection_topics"] == ["/yolo"]
    assert "detection_topics" not in nodes["logger"] | nodes["tracker"]


def test_only_the_filter_translates_another_detectors_boxes():
    theirs = {"class_map": "0=person,2=car", "network_size": "640x640", "network_fit": "stretch"}
    nodes = plan_nodes(Request(OTHER_DETECTOR | theirs | {"min_score": "0.3"}))
    assert theirs.items() <= nodes["filter"].items()
    assert not theirs.keys() & (nodes["logger"] | nodes["tracker"]).keys()


def test_a_class_map_may_come_from_elsewhere_than_the_topics(config):
    theirs = section("/filter", detection_topics=["/yolo"], source="yolo", policy="policy.json")
    nodes = plan_nodes(Request({"config": config(theirs), "class_map": "0=car"}))
    assert nodes["filter"]["class_map"] == "0=car"
    with pytest.raises(PerceptionError, match="no effect on the logger"):
        plan_nodes(Request({"config": config(theirs, section("/logger", class_map="0=car"))}))


def test_one_argument_feeds_autoware_and_one_places_the_objects():
    nodes = plan(autoware_topics="/rois0", camera_heights="1.65")
    assert nodes["filter"]["autoware_topics"] == ["/rois0"]
    assert nodes["tracker"]["camera_heights"] == [1.65]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "name the model"),
        ({"model": "starter", "source": "yolo"}, "give its detection_topics"),
        (OTHER_DETECTOR | {"model": "starter"}, "model has no effect"),
        (OTHER_DETECTOR | {"backend": "tensorrt"}, "backend has no effect"),
        ({"model": "starter", "class_map": "0=car"}, "give its detection_topics"),
        ({"model": "starter", "camera_pitches": "3"}, "needs camera_heights"),
        ({"model": "starter", "camera_heights": "1,2"}, "one entry for each"),
        (OTHER_DETECTOR | {"autoware_topics": "/yolo"}, "must differ"),
    ],
)
def test_arguments_that_cannot_take_effect_are_refused(arguments, message):
    with pytest.raises(PerceptionError, match=message):
        plan_nodes(Request(arguments))


def test_a_misspelt_argument_is_refused_unless_it_may_be_an_including_files(warnings):
    declared = node_arguments({})
    check_arguments(["shadow", "launch-prefix"], declared, is_included=False)
    with pytest.raises(PerceptionError, match="did you mean shadow"):
        check_arguments(["shadwo"], declared, is_included=False)
    check_arguments(["shadwo", "map_path"], declared, is_included=True)
    assert "did you mean shadow" in warnings.text and "map_path" not in warnings.text


def test_the_defaults_that_are_shown_are_the_real_ones():
    shown = {one.name: one.default for one in node_arguments({})}
    assert (shown["shadow"], shown["image_topics"]) == ("false", "/camera/image_raw")
    detector = PARAMETERS["detector"]
    given = plan(**shown | {"model": "starter"})["detector"]
    assert given.pop("use_sim_time") is False
    assert detector(**given) == detector(**plan()["detector"])
    assert {one.name: one.default for one in node_arguments(REPLAY_DEFAULTS)}["lockstep"] == "true"


@pytest.mark.parametrize("status", [0, 1, os.EX_TEMPFAIL, -9, -11, MISCONFIGURED])
def test_only_wrong_settings_end_a_vehicles_launch_and_never_the_loggers(status):
    assert bool(failure_on_vehicle("detector", status)) == (status == MISCONFIGURED)
    assert failure_on_vehicle("logger", status) is None
    assert bool(failure_in_replay("logger", status)) == (status != os.EX_TEMPFAIL)


def test_a_replay_takes_its_camera_and_names_from_the_config(config, tmp_path):
    path = config(section("/front/*", image_topics=["image"], recording="monday"))
    request = Request({"input": str(tmp_path), "config": path, "ros_namespace": "/front"})
    nodes, command = plan_replay(request)
    assert nodes["logger"]["recording"] == "monday"
    assert " ".join(command[2:]) == (
        "--to image --wait-for 2 --namespace /front --tracker --transforms /tf_static "
        "--odometry /odom --lockstep"
    )


def test_a_copy_of_the_example_config_leaves_a_replay_its_defaults(tmp_path):
    nodes, command = plan_replay(Request({"input": str(tmp_path), "config": str(EXAMPLE_CONFIG)}))
    assert "--lockstep" in command
    assert (nodes["detector"]["model"], nodes["detector"]["max_age"]) == ("starter", 0)
    assert nodes["logger"]["recording"] == tmp_path.name


def test_a_replay_behind_another_detector_waits_for_it_and_loads_no_starter(tmp_path):
    nodes, command = plan_replay(Request(OTHER_DETECTOR | {"input": str(tmp_path)}))
    assert "model" not in nodes["detector"]
    assert "--wait-for 3" in " ".join(command)


def test_the_demo_never_selects_loopback_twice_nor_asks_a_server(monkeypatch):
    profile = '<General><Interfaces><NetworkInterface name="lo"/></Interfaces></General>'
    environment = {"ROS_DISTRO": "humble", "CYCLONEDDS_URI": profile, "ROS_DISCOVERY_SERVER": "a"}
    monkeypatch.setattr(os, "environ", environment)
    keep_to_this_machine()
    assert environment["ROS_LOCALHOST_ONLY"] == "1"
    assert not {"CYCLONEDDS_URI", "ROS_DISCOVERY_SERVER"} & set(environment)


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs a virtual environment")
def test_the_plan_loads_on_the_systems_python_as_ros2_runs_it():
    program = (
        "from oss_perception.nodes.launching.environment import use_activated_environment\n"
        "use_activated_environment()\n"
        "import oss_perception.nodes.launching.plan"
    )
    subprocess.run(
        [Path(sys.executable).resolve(), "-S", "-c", program],
        cwd=EXAMPLE_CONFIG.parents[1],
        env={"VIRTUAL_ENV": sys.prefix},
        check=True,
    )
