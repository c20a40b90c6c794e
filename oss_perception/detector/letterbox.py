"""Fitting a frame into the network's input without distorting it."""

import cv2
import numpy as np

from oss_perception.arrays import Floats, Image, Size

PADDING_GREY = 114


def fit_scale(frame_size: Size, input_size: Size) -> float:
    return min(input_size[0] / frame_size[0], input_size[1] / frame_size[1])


def resize(frame: Image, size: Size) -> Image:
    """Resize without the aliasing that would hide small objects in a large frame."""
    height, width = size
    # Exact halving averages 2x2 pixels, at a fraction of the cost of INTER_AREA by any factor.
    while frame.shape[0] > 2 * height and frame.shape[1] > 2 * width:
        frame = cv2.resize(frame, (frame.shape[1] // 2, frame.shape[0] // 2))
    return cv2.resize(frame, (width, height))


def letterbox(frame: Image, canvas: Image) -> Floats:
    """Put `frame` in the top left of `canvas`, and return the frame's pixels per canvas pixel.

    The result has one factor for each of a box's four edges.
    """
    frame_height, frame_width = frame.shape[:2]
    scale = fit_scale((frame_height, frame_width), (canvas.shape[0], canvas.shape[1]))
    height, width = max(1, round(frame_height * scale)), max(1, round(frame_width * scale))
    canvas[:height, :width] = resize(frame, (height, width))
    canvas[height:] = PADDING_GREY
    canvas[:height, width:] = PADDING_GREY
    return np.array([frame_width / width, frame_height / height] * 2, np.float32)
