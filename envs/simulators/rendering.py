"""Renders simulator states, in task coordinates with y pointing up."""

import math

import numpy as np
from PIL import Image, ImageDraw

from qablate.envs.base import Frame

type Point = tuple[float, float]

# From Okabe and Ito's colorblind-safe palette.
AGENT_COLOR, OPPONENT_COLOR, TARGET_COLOR = "#0072b2", "#d55e00", "#009e73"
FOREGROUND_COLOR, SCENERY_COLOR, BACKGROUND_COLOR = "#222222", "#c4c4c4", "#ffffff"

_FRAME_WIDTH = 640
_SUPERSAMPLING = 2  # Pillow does not antialias, so draw at a higher resolution and downsample


class Canvas:
    """An image 640 pixels wide. As in Pillow's `ImageDraw`, each method draws the shape it names.

    Positions and sizes are in task coordinates, except `pixels`, which is a line width.

    Args:
        lower_left: (x, y) of the lower left corner of the visible region.
        upper_right: (x, y) of its upper right corner.
    """

    def __init__(self, lower_left: Point, upper_right: Point) -> None:
        self._left, bottom = lower_left
        right, self._top = upper_right
        scale = _FRAME_WIDTH / (right - self._left)
        height = 16 * math.ceil(scale * (self._top - bottom) / 16)  # video macroblocks are 16x16
        self._scale = scale * _SUPERSAMPLING
        size = (_FRAME_WIDTH * _SUPERSAMPLING, height * _SUPERSAMPLING)
        self._image = Image.new("RGB", size, BACKGROUND_COLOR)
        self._draw = ImageDraw.Draw(self._image)

    def box(self, corner: Point, width: float, height: float, colour: str) -> None:
        """Draw a filled rectangle whose lower left corner is `corner`."""
        left, bottom = corner
        corners = [self._to_pixel((left, bottom + height)), self._to_pixel((left + width, bottom))]
        self._draw.rectangle(corners, fill=colour)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        """Draw a filled circle."""
        self._draw.circle(self._to_pixel(centre), radius * self._scale, fill=colour)

    def line(self, points: list[Point], colour: str, pixels: int = 2) -> None:
        """Draw a polyline through `points`."""
        path = [self._to_pixel(point) for point in points]
        self._draw.line(path, fill=colour, width=pixels * _SUPERSAMPLING, joint="curve")

    def ray(self, start: Point, angle: float, length: float, colour: str, pixels: int = 2) -> Point:
        """Draw a segment from `start` at `angle` radians from the x-axis, and return its end."""
        end = (start[0] + length * math.cos(angle), start[1] + length * math.sin(angle))
        self.line([start, end], colour, pixels)
        return end

    def frame(self) -> Frame:
        """Return the image as a [height, width, 3] uint8 array."""
        return np.array(self._image.reduce(_SUPERSAMPLING))

    def _to_pixel(self, point: Point) -> Point:
        return (point[0] - self._left) * self._scale, (self._top - point[1]) * self._scale
