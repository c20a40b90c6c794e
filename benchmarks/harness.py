"""What the benchmarks share. Run each as `./run exec python benchmarks/NAME.py`."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from oss_perception.errors import EXIT_CHECK_FAILED
from oss_perception.io.labels import coco, read_labels
from oss_perception.report.plots import STYLE

ROOT = Path(__file__).resolve().parent.parent
LAST_RELEASE = "09dbcec"
# Trained models wait here, so that a stopped experiment resumes and others can use them.
EXPERIMENTS = (ROOT / "out/experiments").resolve()
# The benchmarks make their inputs with the tests' helpers.
sys.path.append(str(ROOT / "test"))


def data_folder():
    if "OSS_PERCEPTION_DATA" not in os.environ:
        sys.exit("Set OSS_PERCEPTION_DATA to the folder that holds bdd100k, kitti and kitti_drive.")
    return Path(os.environ["OSS_PERCEPTION_DATA"])


def road_frames(count, size=None):
    """The first frames of bdd100k:test, at their own 1280x720 or at a (width, height)."""
    paths = sorted((data_folder() / "bdd100k/images/test").iterdir())[:count]
    frames = (cv2.imread(str(path)) for path in paths)
    return [cv2.resize(frame, size) if size else frame for frame in frames]


def print_machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{name[1] if name else 'unknown CPU'}, {os.cpu_count()} cores, "
        f"Python {sys.version.split()[0]}"
    )


def side_by_side(contenders, inputs, rounds=3):
    """Milliseconds for each input. Contenders take turns, so that a slow spell hits them all."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            # The last contender's threads spin for a while after its work.
            time.sleep(0.2)
            work(inputs[0])
            for one in inputs:
                started = time.perf_counter()
                work(one)
                times[name].append(1e3 * (time.perf_counter() - started))
    return {name: np.array(values) for name, values in times.items()}


def print_times(title, times):
    """The ratio is each one's median over the first one's."""
    print(f"\n{title}")
    first = np.median(next(iter(times.values())))
    for name, values in times.items():
        median, worst = np.quantile(values, [0.5, 0.99])
        print(
            f"  {name:<48} median {median:9.3f} ms   99th {worst:9.3f} ms   {median / first:6.2f}x"
        )


def last_release():
    """The last release's tree, from this repository's history."""
    folder = ROOT / "out/release" / LAST_RELEASE
    if not folder.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", LAST_RELEASE])
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def old_starter():
    """The model folder of the last release's starter."""
    return last_release() / "oss_perception/starter"


def command(*arguments, tree=None):
    """Run `oss-perception`, or that of another `tree`. Returns its seconds and its peak MB."""
    # A child's own high-water mark, unlike its rusage, leaves out the memory of this process.
    program = (
        "import atexit, re, sys; from oss_perception.cli import main;"
        "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', "
        "open('/proc/self/status').read())[1]));"
        "main()"
    )
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=tree,
        capture_output=True,
        text=True,
    )
    # A broken promise is a result too.
    if done.returncode not in (0, EXIT_CHECK_FAILED):
        sys.exit(done.stderr)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) * 1024 / 1e6


def mean_and_margin(values):
    """The mean along the first axis, and half of its 95% interval by Student's t."""
    values = np.asarray(values, float)
    return values.mean(axis=0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def with_margin(values, digits=3):
    mean, margin = mean_and_margin(values)
    return f"{mean:.{digits}f} ± {margin:.{digits}f}"


@contextmanager
def docs_figure(name, panels=1, size=(8, 3.2)):
    """Yields axes to draw on, and saves them as a picture of the docs."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield figure.subplots(1, panels)
        figure.savefig(ROOT / "docs/images" / f"{name}.png", dpi=110)


def random_part(split, share, seed):
    """The folder of a random share of one of BDD100K's splits."""
    whole, part = f"{data_folder()}/bdd100k:{split}", EXPERIMENTS / f"{split}-{share}-{seed}.set"
    if not part.exists():
        options = ["--share", share, "--tries", 1, "--seed", seed]
        command("subset", whole, "--reference", whole, *options, "-o", part)
    return part


def with_only(classes, spec, name):
    """The folder, called `name`, of a copy of the SET `spec` with only the labels of `classes`."""
    folder = EXPERIMENTS / name
    if not folder.exists():
        whole = read_labels(spec)
        frames = [frame.select(np.isin(frame.labels, classes)) for frame in whole.frames]
        folder.mkdir(parents=True)
        (folder / "images").symlink_to(frames[0].image.parent.resolve())
        frames = [replace(frame, name=frame.image.name) for frame in frames]
        coco.write(replace(whole, class_names=classes, frames=frames), folder)
    return folder
