import numpy as np
from numpy.typing import NDArray

def lighten(
    paths: NDArray[np.int32],
    first_paths: NDArray[np.int32],
    end_paths: NDArray[np.int32],
    homes: NDArray[np.int32],
    demands: NDArray[np.float64],
    fixed_loads: NDArray[np.float64],
    capacities: NDArray[np.float64],
    targets: NDArray[np.int32],
    *,
    seed: int,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
