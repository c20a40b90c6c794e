"""`detect` on an hour's bag at 10 Hz, beside the core's own rate before and after it."""

import tempfile
from dataclasses import replace
from pathlib import Path

from harness import command, print_machine, road_frames, side_by_side
from support import START_NS, STEP_NS, header, stamped, write_bag

from oss_perception import Detector

FRAMES = 36_000


def core_rate():
    return 1e3 / side_by_side({"core": detector}, frames)["core"].mean()


print_machine()
frames, detector = road_frames(299), Detector.load()
encoded = list(stamped(frames, encoding="jpeg"))
messages = (
    replace(encoded[number % len(encoded)], header=header(START_NS + number * STEP_NS))
    for number in range(FRAMES)
)
with tempfile.TemporaryDirectory() as scratch:
    bag = write_bag(Path(scratch, "bag"), messages)
    before = core_rate()
    seconds, megabytes = command("detect", bag, "-o", f"{bag}.jsonl")
    print(f"detect: {seconds:.0f} s, {FRAMES / seconds:.1f} frames/s, {megabytes:.0f} MB")
    print(f"The core alone: {before:.1f} frames/s before, {core_rate():.1f} after")
