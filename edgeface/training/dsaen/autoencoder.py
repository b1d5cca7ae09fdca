"""Training the stacked sparse autoencoders: each alone, then all with labels, and last the SVM on their code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...arrays import Pixels
from ..network import mixed_precision
from ..sheet_network import activate
from .classifier import Classifier
from .samples import Samples
from .svm import fit_svm

EPOCHS = 6
_BATCH, _FEWEST_BATCHES = 256, 16  # a small set gets smaller batches, or it would have too few steps
SPARSITY = 0.05
_SPARSITY_WEIGHT = 0.5  # of the mean over units, against the mean over inputs
_DECAY = 0.05
_FIRST_RATE, _DEEPER_RATE, _TUNING_RATE = 2e-3, 1e-2, 5e-4
_CPU = torch.device("cpu")

Pace = Callable[[int], Iterable[float]]
"""Given the number of steps, the share of the work that is done before each."""


def evenly(steps: int) -> Iterable[float]:
    return (step / steps for step in range(steps))


def sparsity_penalty(code: Tensor) -> Tensor:
    """The KL divergence of each unit's mean activation from SPARSITY, averaged."""
    # Magnitudes keep the mean above zero, and the squashing under one, without cutting off the gradient.
    mean = code.float().abs().mean(dim=0).tanh() * 0.9998 + 1e-4
    return (SPARSITY * (SPARSITY / mean).log() + (1 - SPARSITY) * ((1 - SPARSITY) / (1 - mean)).log()).mean()


def pretrain(classifier: Classifier, depth: int, features: Pixels, epochs: float, pace: Pace = evenly) -> float:
    """Teach layer `depth` to reconstruct its input. `epochs` are the fine-tuning's. Gives the loss."""
    layer = classifier.layers[depth]
    assert isinstance(layer, nn.Linear)
    inputs = classifier.codes(features, depth) if depth else torch.from_numpy(features)
    decoder = nn.Linear(layer.out_features, layer.in_features)
    with torch.no_grad():
        decoder.bias.copy_((inputs.clamp(0, 1).mean(dim=0) if depth else classifier.mean / 255).logit(1e-3))

    def loss(rows: Tensor) -> Tensor:
        batch = inputs[rows]
        code = activate(layer(batch)) if depth else classifier.encode(batch, 1)
        # Cross-entropy needs targets from 0 to 1.
        targets = batch.clamp(0, 1) if depth else batch / 255
        error = functional.binary_cross_entropy_with_logits(decoder(code), targets)
        return error + _SPARSITY_WEIGHT * sparsity_penalty(code)

    # A step of the first layer costs twenty of a deeper one.
    passes, rate = (2 * epochs, _DEEPER_RATE) if depth else (epochs / 2, _FIRST_RATE)
    return _descend(nn.ModuleList([layer, decoder]), loss, len(inputs), passes, rate, pace)


def fine_tune(classifier: Classifier, samples: Samples, epochs: float, pace: Pace = evenly) -> float:
    """Train all four layers on the labels, through a linear layer that the SVM then replaces. Gives the loss."""
    features, positive = torch.from_numpy(samples.features), torch.from_numpy(samples.positive).float()

    def loss(rows: Tensor) -> Tensor:
        logits = classifier(features[rows])
        return functional.binary_cross_entropy_with_logits(logits, positive[rows])

    return _descend(classifier, loss, len(features), epochs, _TUNING_RATE, pace)


def fit_head(classifier: Classifier, samples: Samples) -> None:
    svm = fit_svm(classifier.codes(samples.features).numpy(), samples.positive)
    classifier.svm.load_state_dict({"weight": torch.from_numpy(svm.weights[None]), "bias": torch.tensor([svm.bias])})


def _descend(
    module: nn.Module, loss: Callable[[Tensor], Tensor], count: int, epochs: float, rate: float, pace: Pace
) -> float:
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=_DECAY, fused=True)
    losses = []
    batches = min(max(math.ceil(count / _BATCH), _FEWEST_BATCHES), count)
    for done, rows in zip(pace(math.ceil(epochs * batches)), _shuffled(count, batches), strict=False):
        optimizer.param_groups[0]["lr"] = rate * min(0.1 + 10 * done, 1 - done)
        with mixed_precision(_CPU):
            value = loss(rows)
        optimizer.zero_grad()
        value.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        losses.append(value.item())
    return sum(losses[-10:]) / len(losses[-10:])


def _shuffled(count: int, batches: int) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(count).tensor_split(batches)
