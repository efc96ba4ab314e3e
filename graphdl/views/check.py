"""What `Model.check` finds: doubtful declarations, the table of layers, and the gradient check."""

from pathlib import Path

from graphdl._util.notices import note
from graphdl.errors import GraphdlError
from graphdl.lang.elaborate.lints import lint, no_results_error
from graphdl.views.available_data import AvailableData
from graphdl.views.gradients import ENTRIES_CHECKED, checked_variables, differentiated, disagreements
from graphdl.views.layer_table import layer_table
from graphdl.views.sample import sample

_ROWS = 4


class CheckResult:
    """What `Model.check` returns for a model with no error. `str` gives the text that `graphdl check` prints.

    Attributes:
        notices: The notes about the data, and about inputs and parameters that are unused or get no gradient.
        layers: The table of layers with their shapes, parameters and FLOPs, as text.
        gradients: What the gradient check found, or None if it was not asked for.
    """

    def __init__(self, path: Path, data: AvailableData) -> None:
        self._data, graph = data, data.model.graph
        self.notices = [*data.notices, *map(str, lint(graph))]
        # It is no error, as a file of blocks that is meant to be imported has none.
        if not (graph.outputs or graph.loss or graph.metrics):
            error = no_results_error(path, graph)
            self.notices += [error.message, *error.notes]
        note(self.notices)
        self.layers = layer_table(graph)
        self.gradients: str | None = None

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.layers, self.gradients]))

    def check_gradients(self) -> str:
        """Compare gradients with finite differences. Raise if they differ, or else say what was checked."""
        name, _ = differentiated(self._data.model.graph)
        point = sample(self._data.model, self._data.train, _ROWS)
        variables, samples = checked_variables(point.graph)
        checked = {node.attrs["name"]: node for node in variables}
        found = disagreements(point)
        if found:
            notes = [
                f"{x.name}{list(x.index) or ''}: the gradient is {x.gradient:.6g}, the slope {x.estimate:.6g}"
                for x in found[:ENTRIES_CHECKED]
            ]
            message = f"the gradient of {name} by {found[0].name} disagrees with finite differences"
            raise GraphdlError(message, checked[found[0].name].origin.span, notes)
        entries = sum(min(samples, point.values[each].size) for each in checked)
        where = ", on random inputs" if point.graph.inputs else ""
        where = ", on the first rows of the data" if self._data.train else where
        return f"the gradients of {name} agree with finite differences{where} (entries checked: {entries:,})"
