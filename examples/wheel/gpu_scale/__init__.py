"""Multiplies arrays on a GPU."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import scale_in_place


def scale(values: ArrayLike, factor: float) -> NDArray[np.float32]:
    result = np.array(values, dtype=np.float32, order="C")
    scale_in_place(result, factor)
    return result
