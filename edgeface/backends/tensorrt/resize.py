"""Scaling frames on the GPU, by the kernel in csrc/resize.cu. The host only copies the rows that it will read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry import Placement
from ...images import Frame
from .cuda import Buffer

PTX = Path(__file__).with_name("resize.ptx")
_BLOCK = (32, 8, 1)
_WHOLE_SHARE = 2048
_ALIGNMENT = 256


class Resizer:
    """Serves one stream. It is made, used and closed under the CUDA context."""

    def __init__(self, driver: Any, mapped: bool) -> None:
        self._driver, self._mapped = driver, mapped
        self._kernel = driver.module_from_buffer(PTX.read_bytes() + b"\0").get_function("fit").prepare("PPPiiiiiiii")
        self._staging: Buffer | None = None

    def enqueue(self, frames: Sequence[Frame], placements: Sequence[Placement], address: int, stream: Any) -> None:
        """Fill the input at `address`. The stream must be idle, because its staging memory is overwritten."""
        plans = [_plan(placement.frame, placement.scaled) for placement in placements]
        sizes = [
            taps.nbytes + len(rows) * frame.pixels[0].size for frame, (rows, taps) in zip(frames, plans, strict=True)
        ]
        staging, start = self._room_for(sum(map(_aligned, sizes))), 0
        for frame, placement, (rows, taps), size in zip(frames, placements, plans, sizes, strict=True):
            part, row_shape = staging.host[start : start + size], frame.pixels.shape[1:]
            part[: taps.nbytes].view(np.int32)[:] = taps
            # In its default mode, take would go through a buffer of its own.
            frame.pixels.take(rows, 0, part[taps.nbytes :].reshape(-1, *row_shape), "clip")
            staging.upload(part, stream, start)

            height, width = placement.padded
            channels = frame.pixels[0, 0].size
            blue, step = (0, 0) if channels == 1 else (2, -1) if frame.rgb else (0, 1)
            self._kernel.prepared_async_call(
                (-(-width // _BLOCK[0]), -(-height // _BLOCK[1])),
                _BLOCK,
                stream,
                *(staging.address + start, staging.address + start + taps.nbytes, address),
                *(frame.width, channels, blue, step),
                *(*placement.scaled, height, width),
            )
            start += _aligned(size)
            address += height * width * 3

    def _room_for(self, size: int) -> Buffer:
        if self._staging is None or len(self._staging.host) < size:
            self._free_staging()
            self._staging = Buffer(self._driver, size, self._mapped)
        return self._staging

    def _free_staging(self) -> None:
        staging, self._staging = self._staging, None
        if staging is not None:
            staging.free()

    def close(self) -> None:
        self._kernel = None
        self._free_staging()


@lru_cache(maxsize=64)
def _plan(frame: tuple[int, int], scaled: tuple[int, int]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """The frame's rows that the kernel reads, and its taps, which number rows by their place among those."""
    down, across = map(_taps, frame, scaled)
    rows = np.unique(down[:, :2])
    down[:, :2] = np.searchsorted(rows, down[:, :2])
    return rows, np.concatenate([down, across]).astype(np.int32).ravel()


def _taps(length: int, scaled: int) -> NDArray[np.intp]:
    """For each scaled pixel along one axis, its two neighbours in the frame and the second's share."""
    places = ((np.arange(scaled) + 0.5) * (length / scaled) - 0.5).clip(0, length - 1)
    firsts = np.floor(places)
    shares = np.rint((places - firsts) * _WHOLE_SHARE)
    return np.column_stack([firsts, firsts + (shares > 0), shares]).astype(np.intp)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
