"""Importers that need PyTorch: our checkpoints, RetinaFace's weights, and a user's own module."""

from __future__ import annotations

import copy
import io
import warnings
from pathlib import Path

import onnx
import torch

from edgeface.anchors import make_anchors
from edgeface.arrays import Pixels
from edgeface.errors import ModelError
from edgeface.geometry import Geometry
from edgeface.spec import OPSET, OUTPUT, ModelSpec
from edgeface.training.checkpoint import Checkpoint
from edgeface.training.sheet_network import SheetNetwork

from . import retinaface
from .preprocessing import Normalisation, take_frames
from .source import Source


def import_checkpoint(path: Path) -> Source:
    as_bytes = Normalisation(channels_first=False)
    if classifier := SheetNetwork.read(path):
        return import_module(*classifier, as_bytes)
    checkpoint = Checkpoint.read(path)
    return import_module(checkpoint.network, checkpoint.spec, as_bytes)


def import_retinaface(path: Path) -> Source:
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the restricted unpickler raises many kinds on a damaged file
        raise ModelError(
            f"{path} is damaged, or holds Python objects, which edgeface never unpickles; "
            "save only the weights, with torch.save(model.state_dict(), path)"
        ) from error
    return import_module(retinaface.RetinaFace(weights, path), retinaface.SPEC, retinaface.NORMALISATION)


def import_module(module: torch.nn.Module, spec: ModelSpec, normalisation: Normalisation) -> Source:
    module = copy.deepcopy(module).cpu().float().eval()  # the caller's stays where and as it was

    def predict(pixels: Pixels) -> torch.Tensor:
        with torch.no_grad():
            predictions: torch.Tensor = module(torch.from_numpy(normalisation.apply(pixels)))
        return predictions

    shape = Geometry(spec.size, spec.layout.alignment).typical
    example = torch.zeros(*shape, 3, dtype=torch.uint8).numpy()
    expected = (1, len(make_anchors(spec.layout, *shape[1:])), spec.layout.columns)
    result = predict(example)
    if not isinstance(result, torch.Tensor) or result.shape != expected:
        raise ModelError(
            f"for a {shape[2]}x{shape[1]} input, the layout needs one tensor of shape {expected} (batch, anchors, "
            f"columns), but the module gave {getattr(result, 'shape', type(result))}; "
            "mend the layout, or wrap the module"
        )

    axes = (0, 2, 3) if normalisation.channels_first else (0, 1, 2)
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The dynamo exporter writes opset 18, which TensorRT 8.6 cannot read.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (torch.from_numpy(normalisation.apply(example)),),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["normalised"],
            output_names=[OUTPUT],
            dynamic_axes={
                "normalised": dict(zip(axes, ("batch", "height", "width"), strict=True)),
                OUTPUT: {0: "batch", 1: "anchors"},
            },
        )
    graph = onnx.load_from_string(file.getvalue())
    take_frames(graph.graph, normalisation)
    return Source.of_network(graph, spec, lambda pixels: predict(pixels).contiguous().numpy())
