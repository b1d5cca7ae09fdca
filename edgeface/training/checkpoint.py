"""Checkpoints: safetensors files, so loading one runs no code."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ..errors import ModelError
from ..files import write_atomically
from ..model import locate
from ..spec import METADATA_KEY, ModelSpec
from .methods import build_network
from .network import Architecture, Network


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a checkpoint, or is cut short ({error}); give a .safetensors file") from error


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    architecture: Architecture
    spec: ModelSpec
    samples: int = 0
    seconds: float = 0.0
    """Both count all the training that led here, earlier runs included."""

    def write(self, path: Path) -> None:
        # BatchNorm's variances can exceed FP16's range, and only the weights take room.
        tensors = {name: t.half() if t.ndim in (2, 4) else t for name, t in self.network.state_dict().items()}
        training = {"architecture": asdict(self.architecture), "samples": self.samples, "seconds": self.seconds}
        write_tensors(path, tensors, {METADATA_KEY: self.spec.to_json(), "training": json.dumps(training)})

    @classmethod
    def read(cls, name: str | os.PathLike[str]) -> Checkpoint:
        path = locate(name, ".safetensors")
        tensors, metadata = read_tensors(path)
        if METADATA_KEY not in metadata:
            raise ModelError(f"{path} is not a checkpoint from `edgeface train`; give the run's model.safetensors")
        spec = ModelSpec.from_json(metadata[METADATA_KEY], path)
        if spec.windows is not None:
            raise ModelError(f"{path} is a DSAEN checkpoint, which no other recipe can start from; give a network's")
        try:
            training = json.loads(metadata["training"])
            fields: dict[str, Any] = training["architecture"]
            fields.update({name: tuple(value) for name, value in fields.items() if isinstance(value, list)})
            architecture = Architecture(**fields)
            network = build_network(architecture, spec.layout)
            network.load_state_dict(tensors)
            return cls(network, architecture, spec, training["samples"], training["seconds"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ModelError(f"the checkpoint {path} is damaged ({error}); copy it again") from error
