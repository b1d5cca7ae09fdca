"""What a model file says about itself. docs/model-files.md describes the format."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from .errors import ModelError, OptionError, require_choice, require_fraction, require_whole
from .suppression import METHODS

FORMAT = 2
"""The newest that this release reads. A file is written in the oldest that can hold it."""
_SINCE_FORMAT_2 = ("windows", "nms")
METADATA_KEY = "edgeface"
OPSET = 17
INPUT = "frames"
OUTPUT = "predictions"
PRECISIONS = ("fp32", "fp16", "int8")
MAX_SIZE = 4096
GATE_SHAPE = (14, 6, 28)
"""Rows, columns and values of a window's HOG cells."""


@dataclass(frozen=True)
class Level:
    """One feature map: a square anchor of each size in every cell."""

    stride: int
    sizes: tuple[float, ...]

    def __post_init__(self) -> None:
        require_whole("stride", self.stride, 1, 256)
        object.__setattr__(self, "sizes", tuple(map(float, self.sizes)))
        if not self.sizes or min(self.sizes) <= 0:
            raise OptionError(f"a level needs positive anchor sizes; got {self.sizes}")


@dataclass(frozen=True)
class Layout:
    """How to read the network's output: a row per anchor, ordered by level, row, column and size."""

    levels: tuple[Level, ...]
    coding: str = "centre_size"
    offset: float = 0.5
    centre_variance: float = 1.0
    size_variance: float = 1.0
    landmarks: int = 0
    mask: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))
        require_whole("the number of levels", len(self.levels), 1, 16)
        require_choice("coding", self.coding, ("centre_size", "side_distance"))
        require_whole("landmarks", self.landmarks, 0, 1024)

    @property
    def columns(self) -> int:
        return 5 + 2 * self.landmarks + self.mask

    @property
    def alignment(self) -> int:
        """Both sides of the network's input are multiples of this."""
        return max(level.stride for level in self.levels)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Layout:
        return cls(**{**fields, "levels": tuple(Level(**level) for level in fields["levels"])})


@dataclass(frozen=True)
class Windows:
    """Marks a window classifier, whose network takes windows' features in place of pixels."""

    gate: tuple[int, ...] = field(repr=False)
    floor: int
    """A window reaches the network if its HOG features times `gate` come to this much."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "gate", tuple(self.gate))
        count = math.prod(GATE_SHAPE)
        if len(self.gate) != count or not all(type(weight) is int and abs(weight) <= 127 for weight in self.gate):
            raise OptionError(f"the gate must be {count} whole numbers from -127 to 127")
        require_whole("the gate's floor", self.floor, -(2**31), 2**31 - 1)


@dataclass(frozen=True)
class ModelSpec:
    layout: Layout
    task: str = "face"
    threshold: float = 0.5
    size: int = 640
    origin: str = ""
    precision: str = "fp32"
    """Of the graph that carries this spec: a model file is fp32, the others are derived from it."""
    cpu_precision: str = "fp32"
    """What precision="auto" means on the CPU."""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Calibrated (low, high) of each activation, for INT8."""
    windows: Windows | None = None
    nms: str = "linear"
    """The default method. This one leaves the fewest duplicates where a model's boxes scatter."""

    def __post_init__(self) -> None:
        require_fraction("threshold", self.threshold)
        require_whole("size", self.size, 1, MAX_SIZE)
        require_choice("the NMS method", self.nms, METHODS)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("cpu_precision", self.cpu_precision, PRECISIONS)

    def to_json(self) -> str:
        unused = [name for name in _SINCE_FORMAT_2 if getattr(self, name) == getattr(ModelSpec, name)]
        fields = {name: value for name, value in asdict(self).items() if name not in unused}
        return json.dumps({"format": 1 if len(unused) == len(_SINCE_FORMAT_2) else 2, **fields})

    @classmethod
    def from_json(cls, text: str, source: object) -> ModelSpec:
        try:
            fields = json.loads(text)
            version = fields.pop("format")
            if version <= FORMAT:
                fields["layout"] = Layout.from_dict(fields["layout"])
                fields["ranges"] = {name: (low, high) for name, (low, high) in fields["ranges"].items()}
                if "windows" in fields:
                    fields["windows"] = Windows(**fields["windows"])
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"the metadata of {source} is damaged ({error!r}); export the model again") from error
        raise ModelError(f"{source} has format {version}, and this release reads up to {FORMAT}; upgrade edgeface")
