"""The logger's `keep` service, from the call to the next batch."""

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("oss_perception.srv")

from oss_perception.srv import ExportBatch, KeepMoment
from rclpy.time import Time
from support import START_NS, healthy_scene, image_message
from vision_msgs.msg import Detection2DArray

from oss_perception.selection.export import Batch

HALF_SECOND = 5 * 10**8


def test_the_seconds_around_a_call_come_first_in_the_next_batch(rig):
    # With no `/clock`, time stands still, so that only the frames' stamps move it.
    rig.start(
        "logger",
        lockstep=True,
        use_sim_time=True,
        detection_topics=["boxes"],
        policy="",
        source="theirs",
    )
    rig.listen("logged")
    detector = rig.camera("boxes", kind=Detection2DArray)
    camera = rig.camera()

    def keep(**request):
        return rig.call(KeepMoment, "logger/keep", **request)

    def play(numbers):
        for number in numbers:
            stamp_ns = START_NS + number * HALF_SECOND
            boxes = Detection2DArray()
            boxes.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
            detector(boxes)
            message = image_message(healthy_scene(number), stamp_ns)
            assert rig.step(camera, message, "logged").outcome == "processed"

    assert "no frame has been logged" in keep().message
    play(range(5))
    for wrong in (-1.0, 31.0, float("nan")):
        refused = keep(seconds_before=wrong)
        assert not refused.success and "seconds_before" in refused.message
    answer = keep(seconds_before=1.0, seconds_after=0.5, note="takeover")
    assert answer.success and answer.message.startswith("kept 3 frames")
    play(range(5, 8))

    folder = rig.store.parent / "batch"
    assert rig.call(ExportBatch, "logger/export", folder=str(folder), count=5).success
    *kept, picked = Batch.read(folder / "batch.json").frames
    assert [(frame.stamp_ns - START_NS) / HALF_SECOND for frame in kept] == [2, 3, 4, 5]
    assert all("takeover" in frame.reason for frame in kept) and "takeover" not in picked.reason
    assert all(f"{rig.namespace}/image " in frame.origin for frame in kept)
    assert (folder / "batch.html").read_text().count("takeover") == 4
