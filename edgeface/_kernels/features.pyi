import numpy as np
from numpy.typing import NDArray

from ..arrays import Pixels

def describe(
    integrals: NDArray[np.uint32],
    hog: Pixels,
    patterns: Pixels,
    corners: NDArray[np.intp],
    side_inner: NDArray[np.int32],
    symmetry: NDArray[np.int32],
    cross_channel: NDArray[np.int32],
    seed: int,
    features: Pixels,
) -> None: ...
