"""`graphdl check`."""

from graphdl._util.notices import note
from graphdl.cli.request import Request
from graphdl.cli.terminal import say
from graphdl.errors import GraphdlError
from graphdl.lang.elaborate.lints import lint
from graphdl.model import Model
from graphdl.views.gradients import ENTRIES_CHECKED, checked_variables, disagreements, subject
from graphdl.views.sample import sample
from graphdl.views.summary import summary

_ROWS = 4


def check_model(request: Request, with_gradients: bool) -> None:
    model = request.sized_model()
    graph = model.declarations
    note([*model.notices, *map(str, lint(graph))])
    # A file of blocks, made to be imported, rightly has none.
    if not (graph.outputs or graph.loss or graph.metrics):
        lack = request.nothing_to_give(graph)
        note([lack.message, *lack.notes])
    say(summary(graph))
    if with_gradients:
        _check_gradients(request, model)


def _check_gradients(request: Request, model: Model) -> None:
    name, _ = subject(model.declarations)
    data = request.training_set(model)
    point = sample(model.bound, data, _ROWS)
    variables, samples = checked_variables(point.graph)
    checked = {node.attrs["name"]: node for node in variables}
    found = disagreements(point)
    if found:
        notes = [
            f"{each.name}{list(each.index) or ''}: the gradient is {each.gradient:.6g}, the slope {each.estimate:.6g}"
            for each in found[:ENTRIES_CHECKED]
        ]
        message = f"the gradient of {name} by {found[0].name} disagrees with finite differences"
        raise GraphdlError(message, checked[found[0].name].origin.span, notes)
    entries = sum(min(samples, point.values[each].size) for each in checked)
    where = ", on the first rows of the data" if data else ", on random inputs" if point.graph.inputs else ""
    say(f"\nthe gradients of {name} agree with finite differences{where} (entries checked: {entries:,})")
