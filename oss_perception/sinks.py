"""Detections as a video or a bag, to look at beside the original."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from rosbags.rosbag2 import StoragePlugin, Writer

from oss_perception.detections import Detections
from oss_perception.detector.letterbox import letterbox
from oss_perception.drawing import draw_detections
from oss_perception.errors import PerceptionError
from oss_perception.files import staged_file, staged_folder
from oss_perception.io.images import is_blank
from oss_perception.io.messages import DETECTION_ARRAY, serialise_detections, typestore
from oss_perception.io.recordings import Frame
from oss_perception.io.results import json_line

Sink = Callable[[Frame, Detections], None]
_MILLISECOND, _UNSTAMPED_GAP_MS, _MAX_GAP_MS = Fraction(1, 1000), 100, 1000


@contextmanager
def json_lines_writer(path: Path) -> Iterator[Sink]:
    with staged_file(path) as staged, staged.open("w", encoding="utf-8") as file:

        def write(frame: Frame, detections: Detections) -> None:
            # An empty list from a blind camera must not pass for a clear road.
            flags = {"blank": True} if is_blank(frame.image) else {}
            file.write(json_line(frame.name, frame.stamp_ns, detections, **flags))

        yield write


@contextmanager
def video_writer(path: Path) -> Iterator[Sink]:
    """H.264 at the size of the first frame, timed by the frames' stamps."""
    if path.suffix.lower() not in (".mp4", ".mkv", ".mov"):
        raise PerceptionError(f"{path}: a video's name must end in .mp4, .mkv or .mov")
    with staged_file(path) as staged, av.open(str(staged), "w") as container:
        stream = container.add_stream("h264", options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.time_base = _MILLISECOND
        last_ns, time_ms = None, 0

        def write(frame: Frame, detections: Detections) -> None:
            nonlocal last_ns, time_ms
            if last_ns is None:
                codec.height, codec.width = (side + side % 2 for side in frame.image.shape[:2])
            else:
                gap_ms = round((frame.stamp_ns - last_ns) / 1e6)
                time_ms += gap_ms if 0 < gap_ms <= _MAX_GAP_MS else _UNSTAMPED_GAP_MS
            last_ns = frame.stamp_ns
            drawn = draw_detections(frame.image, detections)
            canvas = letterbox(drawn, (codec.height, codec.width))
            picture = av.VideoFrame.from_ndarray(canvas, format="bgr24")
            picture.pts, picture.time_base = time_ms, _MILLISECOND
            container.mux(stream.encode(picture))

        yield write
        container.mux(stream.encode())


@contextmanager
def bag_writer(path: Path) -> Iterator[Sink]:
    """An MCAP bag with the two topics that the filter node publishes."""
    with staged_folder(path) as staged:
        folder = staged / path.name
        with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
            kept, every = (
                writer.add_connection(f"/perception/{name}", DETECTION_ARRAY, typestore=typestore())
                for name in ("detections", "detections_all")
            )

            def write(frame: Frame, detections: Detections) -> None:
                for connection, chosen in (
                    (kept, detections[detections.is_kept]),
                    (every, detections),
                ):
                    data = serialise_detections(chosen, frame.stamp_ns, frame.frame_id)
                    writer.write(connection, frame.stamp_ns, data)

            yield write
        for file in list(folder.iterdir()):
            file.rename(staged / file.name)
        folder.rmdir()
