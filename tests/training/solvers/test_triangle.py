import numpy as np
import pytest
from scipy import linalg

from graphdl.training.solvers.incremental_qr import IncrementalQR


def tall(kind):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(4000, 6))
    if kind == "mixed units":
        matrix *= 10.0 ** np.array([-150, -8, 0, 3, 9, 150])
    elif kind == "far from 0":
        matrix += 100
    elif kind == "nearly dependent":
        matrix[:, 2] = matrix[:, 1] + 1e-7 * matrix[:, 2]
    elif kind == "late column":
        matrix[:3000, 3] = 0
    elif kind == "late outlier":
        matrix[3500] *= 1e9
    elif kind == "sorted powers":
        matrix = np.vander(np.linspace(1, 9, 4000), 6)
    return matrix


@pytest.mark.parametrize(
    "kind", ["plain", "mixed units", "far from 0", "nearly dependent", "late column", "late outlier", "sorted powers"]
)
def test_pieces_give_the_triangle_of_the_whole(kind):
    matrix = tall(kind)
    triangle = IncrementalQR(6, len(matrix))
    for piece in np.split(matrix, 20):
        triangle.extend(len(piece), [(0, piece[:, :2]), (2, piece[:, 2:])])
    expected = linalg.qr(matrix, mode="r")[0][:6]
    # Each row of R has a sign of its own choosing, and its diagonal shows what the normal equations would lose.
    np.testing.assert_allclose(np.abs(triangle.matrix.diagonal()), np.abs(expected.diagonal()), rtol=1e-6)
    sizes = np.abs(expected).max(axis=0)
    ours, theirs = triangle.matrix / sizes, expected / sizes
    np.testing.assert_allclose(ours.T @ ours, theirs.T @ theirs, atol=1e-12)
