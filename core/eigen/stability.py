"""The change in the eigenfaces caused by an update (thesis 2.3)."""

from dataclasses import dataclass

import numpy as np

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.limits import DEFAULT_COMPONENTS, REPORTED_EIGENFACE_COUNT


@dataclass(frozen=True)
class BasisChange:
    """The change in the leading `components` eigenfaces. The field names are those of the API's `stability` object."""

    components: int
    eigenvalue_change: float  # the maximum relative change of an eigenvalue
    subspace_degrees: float  # the largest principal angle between the old and new subspaces
    eigenface_degrees: tuple[float, ...]  # theta of thesis 2.3.16, for the first REPORTED_EIGENFACE_COUNT eigenfaces


def measure_basis_change(
    old_eigenfaces: Eigenfaces, new_eigenfaces: Eigenfaces, max_components: int = DEFAULT_COMPONENTS
) -> BasisChange:
    """Compare at most `max_components` leading components of `old_eigenfaces` and `new_eigenfaces`.

    Angles are computed from their sines, because the cosine of a small angle rounds to 1.
    """
    component_count = min(max_components, old_eigenfaces.component_count, new_eigenfaces.component_count)
    old_basis = old_eigenfaces.basis[:component_count]
    new_basis = new_eigenfaces.basis[:component_count]
    cosine_matrix = new_basis @ old_basis.T
    residuals = new_basis - cosine_matrix @ old_basis
    max_sine = np.sqrt(np.linalg.eigvalsh(residuals @ residuals.T)[-1].clip(0, 1))
    cosines = cosine_matrix.diagonal()[:REPORTED_EIGENFACE_COUNT]
    sines = np.linalg.norm(new_basis[: len(cosines)] - cosines[:, None] * old_basis[: len(cosines)], axis=1)
    variance_ratios = new_eigenfaces.variances[:component_count] / old_eigenfaces.variances[:component_count]
    return BasisChange(
        component_count,
        float(abs(variance_ratios - 1).max()),
        float(np.degrees(np.arcsin(max_sine))),
        tuple(np.degrees(np.arctan2(sines, abs(cosines))).tolist()),
    )
