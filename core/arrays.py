"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type UInt8Array = NDArray[np.uint8]
type QuantisedArray = NDArray[np.uint8]  # real values in the fixed-point format of core/network/network.py
type IndexArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]
