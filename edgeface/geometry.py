"""Where a frame lands in the network's input, and which inputs a backend must be ready for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .errors import OptionError, require_whole
from .spec import MAX_SIZE

MAX_BATCH = 64

Shape = tuple[int, int, int]
"""Batch, height and width of an input."""


class Placement(NamedTuple):
    """Three (height, width) pairs. The scaled frame sits in the top left corner of the padded input."""

    frame: tuple[int, int]
    scaled: tuple[int, int]
    padded: tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    size: int
    alignment: int
    batch: int = 1
    frame_size: tuple[int, int] | None = None
    """Width and height of the camera's frames, to fix the input's shape."""

    def __post_init__(self) -> None:
        require_whole("size", self.size, 1, MAX_SIZE)
        require_whole("batch", self.batch, 1, MAX_BATCH)
        if self.batch * self.size**2 > 2 * MAX_SIZE**2:
            raise OptionError(
                f"a batch of {self.batch} at size {self.size} is over {2 * MAX_SIZE**2:,} pixels; lower one"
            )
        if self.frame_size is not None:
            if not isinstance(self.frame_size, tuple | list) or len(self.frame_size) != 2:
                raise OptionError(f"frame_size must be (width, height); got {self.frame_size!r}")
            for side in self.frame_size:
                require_whole("each side of frame_size", side, 1, 1 << 16)
            object.__setattr__(self, "frame_size", tuple(map(int, self.frame_size)))
        object.__setattr__(self, "size", int(self.size))
        object.__setattr__(self, "batch", int(self.batch))

    def place(self, height: int, width: int) -> Placement:
        scale = self.size / max(height, width)
        if self.frame_size is None:
            scaled = _scaled(height, width, scale)
            return Placement((height, width), scaled, self._padded(*scaled))
        room = self.largest[1:]
        return Placement((height, width), _scaled(height, width, min(scale, room[0] / height, room[1] / width)), room)

    @property
    def smallest(self) -> Shape:
        return (1, *self.largest[1:]) if self.frame_size else (1, self.alignment, self.alignment)

    @property
    def typical(self) -> Shape:
        """The shape that TensorRT tunes for: a 4:3 camera, unless the user named theirs."""
        return self._shape_for(*(self.frame_size or (4, 3)))

    @property
    def largest(self) -> Shape:
        return self._shape_for(*(self.frame_size or (1, 1)))

    def _shape_for(self, width: int, height: int) -> Shape:
        return (self.batch, *self._padded(*_scaled(height, width, self.size / max(height, width))))

    def _padded(self, height: int, width: int) -> tuple[int, int]:
        return height + -height % self.alignment, width + -width % self.alignment


def _scaled(height: int, width: int, scale: float) -> tuple[int, int]:
    return max(round(height * scale), 1), max(round(width * scale), 1)
