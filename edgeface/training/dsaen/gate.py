"""The gate: a linear SVM on HOG alone, in whole numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...arrays import Floats, Pixels
from ...spec import Windows
from ...windows.features import GROUPS
from .samples import Samples
from .svm import fit_svm

_HOG = GROUPS["HOG"]


def fit_gate(samples: Samples, background: Pixels, share: float) -> tuple[Windows, Callable[[Pixels], Floats]]:
    """A gate that lets `share` of the random `background` through, and its SVM's margins from all features."""
    svm = fit_svm(samples.features[:, _HOG], samples.positive)
    weights = np.rint(svm.weights * 127 / max(np.abs(svm.weights).max(), 1e-20)).astype(np.int32)
    floor = int(np.quantile(background[:, _HOG] @ weights, 1 - share))
    return Windows(tuple(weights.tolist()), floor), lambda features: svm.margins(features[:, _HOG])
