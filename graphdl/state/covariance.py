"""The covariance of a model's parameters, as a solver leaves it and a saved model keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from graphdl._util.wording import one_line
from graphdl.graph import Array

# Derivatives along the null directions cancel to within this share of themselves if the data determines the value.
CANCELLATION = 1e-5
UNDETERMINED, ON_BOUND, FROZEN = "not determined by the data", "on its bound", "frozen"
_TENSORS = ("factor", "null_directions", "on_bound", "frozen", "noise")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The first axis of each array but `noise` runs over all entries of the parameters, in the order of the file."""

    # The covariance is `factor @ factor.T`. Forming that would square its condition number.
    factor: Array
    # In each column, a direction along which the loss does not change
    null_directions: Array
    # The entries that are held where they are. Their rows of the factor are 0.
    on_bound: Array
    frozen: Array
    # For least squares, the deviation of a measurement of weight 1: a row for each term of the loss, and a column for
    # each separate problem. It has no rows for any other loss.
    noise: Array
    # Such as "classical" or "robust"
    method: str
    # Those of Student's t distribution. None is the normal distribution.
    degrees_of_freedom: int | None

    def is_determined(self, derivatives: Array) -> Array:
        """For each row of derivatives by the entries, whether the data determines the value that has them."""
        left = np.abs(derivatives @ self.null_directions).sum(axis=1)
        return np.asarray(left <= CANCELLATION * (np.abs(derivatives) @ np.abs(self.null_directions).sum(axis=1)))

    def errors(self, derivatives: Array) -> Array:
        """The standard error of each value that has a row of derivatives, or NaN if the data does not determine it."""
        return np.where(
            self.is_determined(derivatives), np.hypot.reduce(derivatives @ self.factor, axis=1, initial=0), np.nan
        )

    def errors_of(self, params: Mapping[str, Array]) -> dict[str, Array]:
        """The standard errors in the shapes of the parameters, with NaN for an entry that has none."""
        errors = np.hypot.reduce(self._known_factor, axis=1, initial=0)
        parts = np.split(errors, np.cumsum([value.size for value in params.values()])[:-1])
        return {name: part.reshape(value.shape) for (name, value), part in zip(params.items(), parts, strict=True)}

    def matrix(self) -> Array:
        """The covariance, with NaN in the row and the column of an entry that has no error."""
        return np.asarray(self._known_factor @ self._known_factor.T)

    @property
    def notices(self) -> list[str]:
        """Why some entries have no error."""
        return [
            f"a parameter that is {reason} has no standard error: summary() names each"
            for reason, applies in self.reasons.items()
            if applies.any() and reason != FROZEN
        ]

    @property
    def reasons(self) -> dict[str, Array]:
        """Each reason for which an entry may have no error, with the entries that it applies to."""
        undetermined = np.asarray(self.null_directions.any(axis=1))
        return {ON_BOUND: self.on_bound, FROZEN: self.frozen, UNDETERMINED: undetermined}

    @property
    def _known_factor(self) -> Array:
        return np.where(np.any(list(self.reasons.values()), axis=0)[:, None], np.nan, self.factor)

    def quantile(self, level: float) -> float:
        """How many standard errors an interval reaches on each side."""
        if self.degrees_of_freedom is None:
            return -NormalDist().inv_cdf((1 - level) / 2)
        from scipy.special import stdtrit

        return -float(stdtrit(self.degrees_of_freedom, (1 - level) / 2))


@dataclass(frozen=True)
class NoCovariance:
    """The reason why there is none."""

    reason: str

    @property
    def notices(self) -> list[str]:
        return [f"there are no standard errors, as {one_line(self.reason)}"]


NOT_SOLVED = NoCovariance("no solver, such as lbfgs(), has fitted these parameters")
CHANGED = NoCovariance("the parameters have changed since they were fitted")


def to_saved(found: Covariance | NoCovariance, checksum: Callable[[], str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Its description for JSON, with the checksum of the variables that it belongs to, and its tensors."""
    if isinstance(found, NoCovariance):
        return {"reason": found.reason}, {}
    description = {"method": found.method, "degrees_of_freedom": found.degrees_of_freedom, "checksum": checksum()}
    return description, {name: getattr(found, name) for name in _TENSORS}


def from_saved(description: Mapping[str, Any], tensors: Mapping[str, Array], entries: int) -> Covariance | NoCovariance:
    """The reverse of `to_saved`. It raises ValueError unless the parts suit a model with so many entries."""
    if isinstance(description.get("reason"), str):
        return NoCovariance(description["reason"])
    method, freedom = description.get("method"), description.get("degrees_of_freedom")
    if not (isinstance(method, str) and (freedom is None or (type(freedom) is int and 0 < freedom < 2**63))):
        raise ValueError
    if tensors.keys() != set(_TENSORS):
        raise ValueError
    factor, null, on_bound, frozen, noise = (tensors[name] for name in _TENSORS)
    if not (
        all(x.ndim == 2 and x.dtype == np.float64 for x in (factor, null, noise))
        and all(x.shape[1] <= len(x) == entries for x in (factor, null))
        and all(x.shape == (entries,) and x.dtype == bool for x in (on_bound, frozen))
    ):
        raise ValueError
    return Covariance(factor, null, on_bound, frozen, noise, method, freedom)
