"""Where in `kitti_drive` the picks fall, beside plain top-k. Draws the figure of the docs."""

import json
import tempfile
from pathlib import Path

import numpy as np
from harness import command, data_folder, docs_figure

WAYS = {
    "plain top-k": ["--keep-duplicates", "--random-share", 0],
    "our picks": ["--random-share", 0],
}
with tempfile.TemporaryDirectory() as scratch, docs_figure("spread", size=(8, 1.5)) as axes:
    command("mine", data_folder() / "kitti_drive", "--store", f"{scratch}/store")
    for row, (name, options) in enumerate(WAYS.items()):
        command(
            "select", f"{scratch}/store", "-n", 10, "-o", f"{scratch}/{row}", "--reexport", *options
        )
        frames = json.loads(Path(scratch, str(row), "batch.json").read_text())["frames"]
        numbers = np.sort([int(Path(frame["frame"]).stem) for frame in frames])
        print(
            f"{name}: frames {numbers}, {(np.diff(numbers) <= 3).sum()} "
            "within 0.3 s of the one before"
        )
        axes.plot(numbers / 10, [row] * len(numbers), "|", markersize=18, markeredgewidth=2)
    axes.set(
        yticks=range(len(WAYS)),
        yticklabels=list(WAYS),
        xlabel="seconds into the drive",
        xlim=(-0.2, 15.5),
        ylim=(len(WAYS) - 0.4, -0.6),
    )
