"""The three nodes at twice the rate that the detector can take: `soak.py MINUTES [best-effort]`."""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from harness import print_machine, road_frames
from rig import Rig
from std_msgs.msg import Float32
from support import header, image_message

from oss_perception import Detector
from oss_perception.nodes.environment import keep_to_this_machine
from oss_perception.nodes.runner import ros_context

BAD_EVERY, MEMORY_SAMPLES = 50, 10

print_machine()
minutes, reliable = float(sys.argv[1]), "best-effort" not in sys.argv
images = road_frames(99, (1920, 1080))
detector, started = Detector.load(), time.perf_counter()
for image in images:
    detector(image)
core_ms = 1e3 * (time.perf_counter() - started) / len(images)
good = [image_message(image) for image in images]
bad = [
    replace(good[0], data=good[0].data[:999]),
    replace(good[0], encoding="32FC1"),
    image_message(images[0] * 0),
]
del detector, images

os.environ.pop("ROS_DOMAIN_ID", None)
keep_to_this_machine()
with tempfile.TemporaryDirectory() as scratch, ros_context():
    rig = Rig(Path(scratch, "store"))
    rig.start("detector", "filter", lockstep=True)
    rig.start("logger", lockstep=True, max_gb=0.3)
    rig.listen("frames")
    rig.listen("latency_ms", kind=Float32)
    camera = rig.camera(reliable=reliable, listeners=2)

    def drive(seconds, period, numbers=itertools.count(1)):
        """Returns the frames published, the detector's outcomes and the latencies."""
        published, outcomes, due = 0, Counter(), time.monotonic()
        for _ in range(round(seconds / period)):
            number = next(numbers)
            message = good[number % len(good)] if number % BAD_EVERY else bad[number % len(bad)]
            camera(replace(message, header=header(time.time_ns())))
            published, due = published + 1, due + period
            rig.executor.spin_once(timeout_sec=0)
            rig.spin_until(due)
        rig.spin_until(time.monotonic() + 0.5)
        outcomes.update(status.outcome for status in rig.heard["frames"])
        latencies = [one.data for one in rig.heard["latency_ms"]]
        rig.heard["frames"].clear(), rig.heard["latency_ms"].clear()
        return published, outcomes, latencies

    def summary(latencies):
        return "median {:.1f}, 99th {:.1f}, worst {:.1f} ms".format(
            *np.quantile(latencies, [0.5, 0.99, 1])
        )

    print(f"The core alone takes {core_ms:.1f} ms a frame")
    print(f"At 10 Hz, from the image's stamp to the filter: {summary(drive(10, 0.1)[2])}")
    # The nodes and this camera share the cores, so the rate that the node can take is measured.
    period = 10 / drive(10, core_ms / 2e3)[1]["processed"] / 2
    published, outcomes, latencies, started = 0, Counter(), [], time.monotonic()
    for _ in range(MEMORY_SAMPLES):
        more = drive(60 * minutes / MEMORY_SAMPLES, period)
        published, outcomes, latencies = (
            published + more[0],
            outcomes + more[1],
            latencies + more[2],
        )
        memory = {
            name: round(psutil.Process(node.process.pid).memory_info().rss / 1e6)
            for name, node in rig.processes.items()
        }
        print(
            f"{(time.monotonic() - started) / 60:5.1f} min, MB: {memory}, {summary(more[2])}",
            flush=True,
        )
    seconds = time.monotonic() - started - 0.5 * MEMORY_SAMPLES
    print(
        f"Published {published} at {published / seconds:.1f} Hz; {dict(outcomes)}; lost "
        f"{published - outcomes.total()}"
    )
    print(
        f"The node's frame time: {1e3 * seconds / outcomes['processed']:.1f} ms. "
        f"Latency: {summary(latencies)}"
    )
    print("Logger:", rig.status("logger: image", lambda _: True))
    rig.close()
