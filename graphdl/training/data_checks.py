"""Running a model's data checks on sets of rows."""

from collections.abc import Mapping

import numpy as np

from graphdl._util.wording import counted
from graphdl.backends import get_backend
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import has_rows
from graphdl.inference.evaluation import Evaluation
from graphdl.lang.elaborate.checks import DataCheck


def check_data(check: DataCheck, sets: Mapping[str, Dataset]) -> None:
    """Raise an error that names the first row to break the rule. A set that lacks an input is passed over."""
    evaluation = Evaluation({"broken": check.broken}, get_backend("numpy"), "float64")
    for name, data in sets.items():
        if not evaluation.inputs.keys() <= data.arrays.keys():
            continue
        rows = np.flatnonzero(evaluation({}, data)["broken"])
        if rows.size:
            first = data.index[rows].min() if data.index is not None and has_rows(check.broken) else rows[0]
            found = f"that fails in {counted(rows.size, 'row')} of the {name} data, first in row {first + 1:,}"
            raise GraphdlError(f"{check.error.message}, but {found}", check.error.span, check.error.notes)
