import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats

METHODS: dict[str, int]

def find_flaws(table: Floats) -> tuple[bool, bool, bool]: ...
def suppress(
    table: Floats, method: int, iou: float, overlap: float, sigma: float, min_score: float, share: float
) -> tuple[Floats, NDArray[np.intp]]: ...
