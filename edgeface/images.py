"""From whatever picture a user has to BGR bytes in the network's input."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray

from ._kernels import pixels as kernel
from .arrays import Pixels
from .errors import ImageError
from .files import visible_files
from .geometry import Placement

if TYPE_CHECKING:
    import PIL.Image

    Image = NDArray[Any] | str | os.PathLike[str] | bytes | bytearray | memoryview

SAMPLE_PHOTO = Path(__file__).parent / "models" / "astronaut.jpg"
MAX_PIXELS = 80_000_000
SUFFIXES = frozenset(
    [
        ".bmp",
        ".gif",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".pbm",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")
_EXIF_ORIENTATION = 0x0112
_TO_BGR = {
    (1, False): cv2.COLOR_GRAY2BGR,
    (1, True): cv2.COLOR_GRAY2BGR,
    (3, True): cv2.COLOR_RGB2BGR,
    (4, False): cv2.COLOR_BGRA2BGR,
    (4, True): cv2.COLOR_RGBA2BGR,
}


class Frame:
    """A checked picture. Its channels are converted only after it has been shrunk, which is cheaper."""

    __slots__ = ("_conversion", "height", "pixels", "rgb", "width")

    def __init__(self, image: Image, rgb: bool = False) -> None:
        if not isinstance(image, np.ndarray) or (image.ndim == 1 and image.dtype == np.uint8):
            image, rgb = _decode(image), False
        _check_shape(image.shape)
        self.pixels = image if image.dtype == np.uint8 else _to_eight_bits(image)
        self._conversion = _TO_BGR.get((image.shape[2] if image.ndim == 3 else 1, rgb))
        self.rgb = rgb
        self.height: int = image.shape[0]
        self.width: int = image.shape[1]

    def fit(self, placement: Placement, target: Pixels) -> None:
        """Write the frame, scaled and padded with black, into an input of `placement.padded`."""
        height, width = placement.scaled
        corner = target[:height, :width]
        if self._conversion is None:
            _resize(self.pixels, corner)
        else:
            cv2.cvtColor(cv2.resize(self.pixels, (width, height)), self._conversion, dst=corner)
        if placement.padded != placement.scaled:
            target[height:] = 0
            target[:height, width:] = 0

    def fitted(self, placement: Placement, scratch: Pixels | None = None) -> Pixels:
        """A batch of this frame alone: the frame itself if it already fits, else in the flat `scratch` if given."""
        if self._conversion is None and placement.frame == placement.scaled == placement.padded:
            return np.ascontiguousarray(self.pixels[None])
        shape = (1, *placement.padded, 3)
        batch = np.empty(shape, np.uint8) if scratch is None else scratch[: math.prod(shape)].reshape(shape)
        self.fit(placement, batch[0])
        return batch

    def to_bgr(self) -> Pixels:
        """A full-size copy."""
        if self._conversion is None:
            return np.array(self.pixels, order="C")
        return np.asarray(cv2.cvtColor(self.pixels, self._conversion), np.uint8)


def _resize(pixels: Pixels, target: Pixels) -> None:
    """Bilinear. The kernel gives OpenCV's bytes for 1080p, 1440p and 4K at size 640; OpenCV halves quickly itself."""
    height, width = target.shape[:2]
    factor = len(pixels) // height
    if factor > 2 and pixels.shape[:2] == (factor * height, factor * width) and pixels.flags.c_contiguous:
        kernel.shrink(pixels, target)
    else:
        cv2.resize(pixels, (width, height), dst=target)


def find_pictures(folder: Path) -> list[Path]:
    return pictures_among(visible_files(folder))


def pictures_among(files: list[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def read_header(path: Path) -> tuple[int, int, int]:
    """Width and height as stored, and the EXIF orientation, without decoding."""
    import PIL.Image

    with _opened(path) as file:
        header = _header(file, path)
        # PNG's own getexif would decode the picture.
        return header.width, header.height, PIL.Image.Image.getexif(header).get(_EXIF_ORIENTATION, 1)


def _decode(image: object) -> NDArray[Any]:
    if isinstance(image, str) and "://" in image:
        raise ImageError(f"{image} is a URL, and detect takes one picture; use detector.stream for a video source")
    if isinstance(image, str | os.PathLike):
        with _opened(Path(image)) as file:
            return _decode_file(file, image)
    if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
        return _decode_file(io.BytesIO(bytes(image)), "the encoded image")
    if image is None:
        raise ImageError(
            "the frame is None, which is what a failed camera read or cv2.imread gives; "
            "check the first value of capture.read(), or the path"
        )
    raise ImageError(
        f"expected a NumPy array, a path or encoded bytes; got {type(image).__module__}.{type(image).__name__}. "
        'For a PIL image, pass numpy.asarray(image) with color="rgb"; for several frames, use detect_batch'
    )


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror or error}; check the path") from error


def _header(file: BinaryIO, name: object) -> PIL.Image.Image:
    import PIL.Image  # only files need it, and camera loops should start without it

    too_large = f"{name} has more than the limit of {MAX_PIXELS:,} pixels; shrink it first"
    try:
        header = PIL.Image.open(file, formats=_FORMATS)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning) as error:
        raise ImageError(too_large) from error
    except (OSError, ValueError) as error:
        raise ImageError(
            f"cannot decode {name}: it is empty, damaged, or not one of {', '.join(_FORMATS)}; save it as JPEG or PNG"
        ) from error
    if header.width * header.height > MAX_PIXELS:
        raise ImageError(too_large)
    return header


def _decode_file(file: BinaryIO, name: object) -> NDArray[Any]:
    """By Pillow, because JetPack's OpenCV takes a cut JPEG for a whole one, and does not turn every format upright."""
    from PIL import ImageOps

    picture = _header(file, name)
    try:
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    except Exception as error:  # each format's reader fails in its own way
        raise ImageError(f"cannot decode {name}: it is cut short or damaged ({error}); copy it again") from error
    if picture.mode.startswith(("I", "F")):  # deeper than eight bits
        pixels = np.asarray(picture)
        return pixels.clip(0, 0xFFFF).astype(np.uint16) if pixels.dtype.kind == "i" else pixels
    picture.info.pop("transparency", None)  # it is dropped in any case, and Pillow would warn
    data = (picture if picture.mode == "RGB" else picture.convert("RGB")).tobytes("raw", "BGR")
    return np.frombuffer(data, np.uint8).reshape(picture.height, picture.width, 3)


def _check_shape(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise ImageError(f"the frame is empty (shape {shape}); check the crop or the camera read that made it")
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)):
        return
    if len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4:
        raise ImageError(f"the frame is channel-first (shape {shape}); pass frame.transpose(1, 2, 0)")
    remedy = "for several frames, use detect_batch" if len(shape) == 4 else "convert it with cv2.cvtColor"
    raise ImageError(f"expected a frame of shape (H, W) or (H, W, 1, 3 or 4); got {shape}; {remedy}")


def _to_eight_bits(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype.kind == "f":
        raise ImageError(
            f"the frame is {pixels.dtype}, and a float frame's range is unknown; pass uint8, "
            "such as (frame * 255).astype(numpy.uint8) for values from 0 to 1"
        )
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize != 2:
        raise ImageError(f"expected a uint8 or uint16 frame; got {pixels.dtype}; pass frame.astype(numpy.uint8)")
    # Sensors put 10, 12 or 14 bits in 16; dropping the low byte would leave those frames almost black.
    return np.asarray(pixels >> max(int(pixels.max()).bit_length() - 8, 0), np.uint8)
