"""Frames from a bag, a video, an image or a folder of images."""

from pathlib import Path

from oss_perception.io.bit_depth import BitDepth
from oss_perception.io.encodings import frame_from_message
from oss_perception.io.recordings.bags import Bag, Message, bag_files
from oss_perception.io.recordings.camera_topic import CameraTopic
from oss_perception.io.recordings.image_files import ImageFiles, is_still_image
from oss_perception.io.recordings.recording import Recording, recording_digest, recording_name
from oss_perception.support.files import require_path

__all__ = [
    "Bag",
    "CameraTopic",
    "Message",
    "Recording",
    "frame_from_message",
    "open_recording",
    "recording_digest",
    "recording_name",
]


def open_recording(
    path: Path, topic: str | None = None, *, bit_depth: int | None = None
) -> Recording:
    """Open a recording of any kind, to iterate over its frames.

    Args:
        path: A bag, a video, an image or a folder of images.
        topic: The camera, in a bag that has several.
        bit_depth: How many bits of 16-bit pixels the camera uses. Unset, it is estimated.
    """
    depth = BitDepth(bit_depth)
    if bag_files(require_path(path)):
        return CameraTopic(Bag(path), topic, depth)
    if path.is_dir() or is_still_image(path):
        return ImageFiles(path, depth)
    # Loading FFmpeg would slow the start of every other kind.
    from oss_perception.io.recordings.video_file import VideoFile

    return VideoFile(path, depth)
