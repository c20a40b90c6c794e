"""KITTI, the experiments' second domain, with its `val` split in two by drive."""

import shutil
from collections import defaultdict

import numpy as np
from harness import EXPERIMENTS, command, data_folder

from oss_perception.io.labels import read_labels


def split_by_drive(seed=None):
    """A copy of the set with the further splits `fit` and `held-out`, of about equal size.

    The drives are dealt out longest first, or with a seed in a random order.
    """
    source, folder = data_folder() / "kitti", EXPERIMENTS / f"kitti-{seed}"
    if folder.exists():
        return folder
    drives = defaultdict(list)
    for frame in read_labels(f"{source}:val").frames:
        drives[frame.attributes["drive"]].append(frame.stem)
    queue, halves = sorted(drives.values(), key=len, reverse=True), {"fit": [], "held-out": []}
    if seed is not None:
        queue = [queue[index] for index in np.random.default_rng(seed).permutation(len(queue))]
    for frames in queue:
        min(halves.values(), key=len).extend(frames)
    shutil.copytree(source / "ImageSets", folder / "ImageSets", copy_function=shutil.copyfile)
    for name, frames in halves.items():
        (folder / "ImageSets" / f"{name}.txt").write_text("\n".join(frames))
    for name in ("training", "drives.csv"):
        (folder / name).symlink_to((source / name).resolve())
    return folder


def fine_tune(steps=None):
    """The starter, trained on `kitti:train`. Returns its folder, and the seconds that it took."""
    model = EXPERIMENTS / f"fine-tuned-{steps}"
    if not (timing := model.with_suffix(".seconds")).exists():
        options = ["--init", "starter", "--size", "640x256", *(["--steps", steps] if steps else [])]
        seconds, _ = command("train", f"{data_folder()}/kitti:train", "-o", model, *options)
        timing.write_text(str(seconds))
    return model, float(timing.read_text())
