"""Geometry of (N, 4) boxes, given as left, top, right and bottom edges."""

import numpy as np

from oss_perception.arrays import Floats, Size

_TINY = 1e-9


def sizes(xyxy: Floats) -> Floats:
    """(N, 2) widths and heights."""
    return xyxy[..., 2:] - xyxy[..., :2]


def centres(xyxy: Floats) -> Floats:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def areas(xyxy: Floats) -> Floats:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def edge_scales(xyxy: Floats) -> Floats:
    """(N, 4): the length that each edge's error is relative to, at least one pixel."""
    lengths = np.maximum(sizes(xyxy), 1.0)
    return np.concatenate([lengths, lengths], axis=-1)


def to_xywh(xyxy: Floats) -> Floats:
    return np.concatenate([xyxy[..., :2], sizes(xyxy)], axis=-1)


def clip(xyxy: Floats, frame_size: Size) -> Floats:
    height, width = frame_size
    return np.clip(xyxy, 0, np.array([width, height, width, height], xyxy.dtype))


def intersections(a: Floats, b: Floats) -> Floats:
    """(len(a), len(b)) areas of overlap."""
    width = np.minimum(a[:, 2, None], b[:, 2]) - np.maximum(a[:, 0, None], b[:, 0])
    height = np.minimum(a[:, 3, None], b[:, 3]) - np.maximum(a[:, 1, None], b[:, 1])
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def iou(a: Floats, b: Floats) -> Floats:
    """(len(a), len(b)) intersections over unions."""
    shared = intersections(a, b)
    return shared / np.maximum(areas(a)[:, None] + areas(b) - shared, _TINY)


def share_inside(a: Floats, b: Floats) -> Floats:
    """(len(a), len(b)): how much of each box of `a` lies in each box of `b`."""
    return intersections(a, b) / np.maximum(areas(a)[:, None], _TINY)
