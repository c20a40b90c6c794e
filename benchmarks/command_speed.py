"""The commands, start-up included: `command_speed.py [FRAMES]`. `detect` beside the core's own
rate, and `mine` beside `detect`."""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import command, print_machine, road_frames, side_by_side
from support import stamped, write_bag

from oss_perception import Detector

print_machine()
count, frames, detector = int([*sys.argv, 1500][1]), road_frames(299), Detector.load()
with tempfile.TemporaryDirectory() as scratch:
    cv2.imwrite(f"{scratch}/one.jpg", frames[0])
    for arguments in (["--help"], ["detect", f"{scratch}/one.jpg", "-o", f"{scratch}/one.jsonl"]):
        seconds = [command(*arguments)[0] for _ in range(7)]
        print(f"{arguments[0]}: median {np.median(seconds):.2f} s, worst {max(seconds):.2f} s")

    for encoding, length in (("jpeg", count // 10), ("jpeg", count), ("bgr8", min(count, 1000))):
        images = (frames[number % len(frames)] for number in range(length))
        bag = write_bag(Path(scratch, f"{encoding}{length}"), stamped(images, encoding=encoding))
        core = 1e3 / side_by_side({"core": detector}, frames[:100], 1)["core"].mean()
        (detect_seconds, detect_mb), (mine_seconds, mine_mb) = (
            command("detect", bag, "-o", f"{bag}.jsonl"),
            command("mine", bag, "--store", f"{bag}.store"),
        )
        detect, mine = length / detect_seconds, length / mine_seconds
        print(
            f"\n{length} {encoding} frames of 1280x720. The core alone: {core:.1f} frames/s\n"
            f"  detect {detect:.1f} frames/s, {detect / core:.0%} of the core, {detect_mb:.0f} MB\n"
            f"  mine   {mine:.1f} frames/s, {mine / detect:.0%} of detect, {mine_mb:.0f} MB"
        )
