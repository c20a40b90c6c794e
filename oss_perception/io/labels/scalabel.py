"""Scalabel's format, in which BDD100K is published."""

from pathlib import Path
from typing import Any

from oss_perception.io.labelled import LabelledSet
from oss_perception.io.labels.common import Box, ImageFinder, make_frame, set_of, stated_size


def _frames(data: Any) -> Any:
    return data.get("frames") if isinstance(data, dict) else data


def recognises(data: Any) -> bool:
    frames = _frames(data)
    return isinstance(frames, list) and any(
        isinstance(frame, dict) and {"name", "labels"} <= frame.keys() for frame in frames
    )


def _box(label: Any) -> Box:
    flags = {key.lower(): value for key, value in (label.get("attributes") or {}).items()}
    xyxy = [float(label["box2d"][edge]) for edge in ("x1", "y1", "x2", "y2")]
    return Box(str(label["category"]), xyxy, bool(flags.get("crowd") or flags.get("ignored")))


def read(data: Any, path: Path, finder: ImageFinder) -> LabelledSet:
    frames = []
    for frame in _frames(data):
        size, video = frame.get("size") or {}, frame.get("videoName")
        frames.append(
            make_frame(
                frame["name"],
                [_box(label) for label in frame.get("labels") or [] if label.get("box2d")],
                finder.find(f"{video}/{frame['name']}" if video else frame["name"], path),
                stated_size(size.get("height"), size.get("width")),
                (frame.get("attributes") or {}) | {"drive": video},
            )
        )
    return set_of(path, frames, "BDD100K")
