"""Every error that edgeface raises on purpose. Each message names the cause and the remedy."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path

JETSON_RELEASE = Path("/etc/nv_tegra_release")
_URL_PASSWORD = re.compile(r"(\w{2}:/{1,2}[^\s:/]*:)[^\n]*@")
_NAMED_SECRET = re.compile(r"""((?:pass|passwd|password|pwd?|token|key|secret|auth)=)("[^"]*"|'[^']*'|[^\s&]*)""", re.I)


def redact(text: str) -> str:
    """Without the passwords of any URLs and pipelines in it."""
    return _NAMED_SECRET.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


class EdgefaceError(Exception):
    """Base of all edgeface errors."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))  # a camera's URL may have been given in any argument's place


class OptionError(EdgefaceError, ValueError):
    """An argument is out of range, or contradicts another."""


class ImageError(EdgefaceError, ValueError):
    """A frame or picture cannot be used."""


class ModelError(EdgefaceError, ValueError):
    """A model file or checkpoint cannot be used."""


class SourceError(EdgefaceError):
    """A camera, video or stream cannot be opened."""


class DataError(EdgefaceError, ValueError):
    """A data set or one of its label files cannot be used."""


class ConversionError(EdgefaceError):
    """A converted model does not detect what its source does."""


class CacheError(EdgefaceError):
    """The cache folder cannot be written."""


class BackendError(EdgefaceError, RuntimeError):
    """A backend cannot start on this machine."""


class EngineError(BackendError):
    """A TensorRT engine cannot be built, loaded or trusted."""


class CudaError(BackendError):
    """The GPU failed while it was in use."""


def explain(error: object) -> str:
    """One line for a person, also for the errors that the operating system words."""
    if isinstance(error, OSError) and error.filename:
        return redact(f"cannot use {error.filename}: {error.strerror}; check the path, its permissions and the disk")
    return redact(str(error))


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def require_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise OptionError(f"{name} must be a whole number from {low} to {high}; got {value!r}")


def require_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise OptionError(f"{name} must be a number from 0 to 1; got {value!r}")


def on_jetson() -> bool:
    return JETSON_RELEASE.exists()


def import_remedy(error: ImportError) -> str:
    """The command that mends a failed import."""
    module = error.name or ""
    if "libGL" in str(error) or "libgthread" in str(error) or "libglib" in str(error):
        return "sudo apt install libgl1 libglib2.0-0"
    if "numpy.core.multiarray" in str(error):
        return 'pip install "numpy<2"'
    if module.startswith("edgeface."):
        return "pip install -e .  (in the checkout, whose kernels are not compiled), or run from another folder"
    if module == "cv2" and on_jetson():
        return "sudo apt install nvidia-jetpack, and make the venv with --system-site-packages"
    package = module.partition(".")[0]
    return "pip install " + {"cv2": "opencv-python", "PIL": "pillow", "yaml": "pyyaml"}.get(package, package)


@contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. To mend it: {import_remedy(error)}", name=error.name) from error
