"""What every kind of recording has in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from oss_perception.core.frame import Frame
from oss_perception.errors import FrameError, PerceptionError
from oss_perception.io.images import NeededSize
from oss_perception.support.files import digest, require_path
from oss_perception.support.folders import as_text, walk

_log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_WARNINGS_SHOWN = 5


class Recording(ABC):
    """Iterates over the frames that can be decoded, and counts the ones that can't.

    Attributes:
        path: The file or folder.
        name: Its last part, which frames and stores know it by.
        expected_frames: How many frames it claims to have, if it says.
        has_stamps: Whether its frames know when they were taken.
        refused: How many frames could not be decoded so far.
        needed_size: Set this before iterating, to have large JPEGs decoded at reduced size.
    """

    def __init__(self, path: Path, expected_frames: int | None, has_stamps: bool = True) -> None:
        self.path = path
        self.name = recording_name(path)
        self.expected_frames = expected_frames
        self.has_stamps = has_stamps
        self.refused = 0
        self.needed_size: NeededSize | None = None

    def __iter__(self) -> Iterator[Frame]:
        return self._without_refusals(self._frames())

    @abstractmethod
    def _frames(self) -> Iterator[Frame | FrameError]:
        """Each frame in order, or the reason why it can't be had."""

    def _frame_name(self, number: int) -> str:
        return f"{as_text(self.path)}#{number}"

    def _without_refusals(self, items: Iterator[_Item | FrameError]) -> Iterator[_Item]:
        has_frames = False
        unreported: list[FrameError] = []
        self.refused = 0
        for item in _one_ahead(items):
            if isinstance(item, FrameError):
                self.refused += 1
                if self.refused <= _WARNINGS_SHOWN:
                    unreported.append(item)
            else:
                has_frames = has_frames or isinstance(item, Frame)
                yield item
            # Until a frame decodes, the first refusal may yet be the one error to show.
            while has_frames and unreported:
                _log.warning("Skipped %s", unreported.pop(0))
        if not has_frames:
            raise unreported[0] if unreported else PerceptionError(f"{self.path}: no frames in it")


def _one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Makes the next item in a thread, while the caller works on the last."""
    with ThreadPoolExecutor(1) as decoder:
        ahead = decoder.submit(next, items, None)
        while (item := ahead.result()) is not None:
            ahead = decoder.submit(next, items, None)
            yield item


def recording_name(path: Path) -> str:
    """What frames and stores know the recording at this path by."""
    return as_text(path.resolve().name)


def recording_digest(path: Path, *settings: object) -> str:
    """Changes when the recording's files do, or the settings with which it is processed."""
    files = filter(Path.exists, walk(path) if require_path(path).is_dir() else [path])
    states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return digest(repr((str(path.resolve()), states, settings)).encode())
