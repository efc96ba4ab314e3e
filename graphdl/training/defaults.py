"""The optimiser and the precision that a model gets when its settings name none."""

from dataclasses import replace

from graphdl.graph.model import ModelGraph
from graphdl.training.freezing import with_frozen
from graphdl.training.optimizers import Sgd
from graphdl.training.settings import Settings
from graphdl.training.solvers import Exact, GradientDescent, Solver, is_linear_least_squares, reads_training


def resolved(settings: Settings, graph: ModelGraph) -> Settings:
    """The settings with the optimiser and the precision that suit the graph."""
    settings = _with_optimizer(settings, with_frozen(graph, settings.freeze))
    is_stepwise = graph.is_trainable and not isinstance(settings.optimizer, Solver)
    return replace(settings, precision=settings.precision or ("float32" if is_stepwise else "float64"))


def _with_optimizer(settings: Settings, graph: ModelGraph) -> Settings:
    if "optimizer" in settings.given or graph.loss is None:
        return settings
    if settings.batch is None:
        if graph.updates or reads_training(graph.loss) or {"patience", "clip"} & settings.given:
            return replace(settings, optimizer=Sgd())
        steps = settings.epochs if "epochs" in settings.given else GradientDescent.iterations
        return replace(settings, optimizer=GradientDescent(steps), given=settings.given - {*settings.stepwise_keys})
    if not settings.stepwise_keys and is_linear_least_squares(graph):
        return replace(settings, optimizer=Exact())
    return settings
