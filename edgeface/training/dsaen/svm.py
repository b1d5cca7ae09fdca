"""A linear SVM with the squared hinge loss, on dense rows.

LIBLINEAR solves the same problem the same way, but would first copy each byte of the features into sixteen.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from ...arrays import Flags, Floats

Vector = NDArray[np.float64]


class Svm(NamedTuple):
    weights: Floats
    bias: float

    def margins(self, rows: NDArray[Any]) -> Floats:
        return np.asarray(rows.astype(np.float32) @ self.weights + self.bias, np.float32)


def fit_svm(rows: NDArray[Any], positive: Flags, cost: float = 0.5) -> Svm:
    """`cost` is the usual C, for rows that are centred and scaled to a mean squared length of one."""
    mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    scaled = np.ones((len(rows), rows.shape[1] + 1), np.float32)  # the last column carries the bias
    centred = np.subtract(rows, mean, out=scaled[:, :-1])
    length = max(float(np.sqrt(np.einsum("ij,ij->i", centred, centred).mean())), 1e-6)
    centred /= length
    problem = _Problem(scaled, np.where(positive, 1, -1).astype(np.float32), cost)
    start = np.zeros(scaled.shape[1])
    limits = {"gtol": 1e-4 * np.linalg.norm(problem.loss(start)[1]), "maxiter": 50}
    solution = minimize(problem.loss, start, jac=True, hessp=problem.curvature, method="trust-ncg", options=limits).x
    weights = (solution[:-1] / length).astype(np.float32)
    return Svm(weights, float(solution[-1] - weights @ mean))


class _Problem:
    """Only the rows inside the margin count towards the gradient and the curvature, and they are few."""

    def __init__(self, rows: Floats, signs: Floats, cost: float) -> None:
        self._rows, self._signs, self._cost = rows, signs, cost
        self._point, self._inside = np.empty(0), rows

    def loss(self, point: Vector) -> tuple[float, Vector]:
        shortfall = 1 - self._signs * (self._rows @ point.astype(np.float32))
        inside = shortfall > 0
        self._point, self._inside = point.copy(), self._rows if inside.all() else self._rows[inside]
        value = point @ point / 2 + self._cost * np.square(shortfall[inside], dtype=np.float64).sum()
        return float(value), point - 2 * self._cost * ((shortfall * self._signs)[inside] @ self._inside)

    def curvature(self, point: Vector, direction: Vector) -> Vector:
        if not np.array_equal(point, self._point):
            self.loss(point)
        return np.asarray(direction + 2 * self._cost * (self._inside @ direction.astype(np.float32) @ self._inside))
