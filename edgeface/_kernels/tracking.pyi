import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels

_Doubles = NDArray[np.float64]

MOTION_COLUMNS: int

def costs(motion: _Doubles, unseen: _Doubles, gates: _Doubles, boxes: Floats) -> _Doubles: ...
def follow(motion: _Doubles, smoothed: Floats, unseen: _Doubles, matches: NDArray[np.intc], found: Floats) -> None: ...
def likeness(first: Pixels, second: Pixels) -> float: ...
