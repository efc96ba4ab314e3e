"""The test for a minimum that lies on a corner, as those of absolute and quantile losses do."""

from collections.abc import Callable

import numpy as np

from graphdl.graph import Array

# The share of the loss by which points around the corner may differ from it.
_RADIUS = 1e-9
_SMALL_GRADIENT = 1e-7


def is_corner_minimum(objective: Callable[[Array], tuple[float, Array]], point: Array, low: Array, high: Array) -> bool:
    """Whether some average of the gradients around the point is 0, which leaves no direction that descends.

    Each new gradient is taken a little way along the best direction that the earlier ones leave.
    """
    from scipy.optimize import nnls

    loss, gradient = objective(point)
    random = np.random.default_rng(0)
    nearby = [objective(np.clip(point * (1 + 1e-3 * random.normal(size=point.shape)), low, high))[1] for _ in range(4)]
    scale = np.nan_to_num(np.abs([gradient, *nearby])).max(axis=0)
    scale[scale == 0] = 1
    gradients = [gradient / scale]
    # A bound can cancel any gradient that pushes against it.
    normals = np.diag(1.0 * (point >= high) - (point <= low))[:, (point >= high) | (point <= low)]
    for _ in range(50 + 20 * len(point)):
        columns = np.column_stack([*gradients, normals])
        is_gradient = np.arange(columns.shape[1]) < len(gradients)
        weights = nnls(np.vstack([columns, is_gradient]), np.append(np.zeros(len(point)), 1))[0]
        least = columns @ weights / weights[is_gradient].sum()
        if (length := np.linalg.norm(least)) <= _SMALL_GRADIENT:
            return True
        trial = np.clip(point - _RADIUS * abs(loss) * least / length / scale, low, high)
        found = objective(trial)[1] / scale
        if not found @ least < 0.99 * length**2:
            return False  # the loss goes on falling that way
        gradients.append(found)
    return False
