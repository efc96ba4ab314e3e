"""The optimiser and the precision that a model gets when its settings name none."""

from dataclasses import replace

from graphdl.errors import GraphdlError
from graphdl.graph import Node, bind, dependents, product, size_names, through_expansion, walk
from graphdl.graph.cache import derived
from graphdl.graph.model import ModelGraph
from graphdl.ops import Role
from graphdl.ops.arithmetic import multiply
from graphdl.ops.control import stop_gradient
from graphdl.ops.define import skip_movement
from graphdl.ops.leaves import in_role
from graphdl.ops.structural import contract, gather
from graphdl.training.freezing import with_frozen
from graphdl.training.optimizers import Sgd
from graphdl.training.settings import Settings
from graphdl.training.solvers import Exact, GradientDescent, Lbfgs, LevenbergMarquardt, Solver, reads_training
from graphdl.training.solvers.least_squares import MOST_UNKNOWNS, read_residuals, unknowns
from graphdl.transforms.least_squares import first_nonlinear, may_be_linear_least_squares, param_dependents

# Past so many unknowns, a Jacobian in each iteration costs more than the iterations that it saves.
_MOST_NONLINEAR_UNKNOWNS = 500


def resolved(settings: Settings, graph: ModelGraph, version: int) -> Settings:
    """The settings with the optimiser and the precision that suit the graph, by this version of the rules."""
    settings = _with_optimizer(settings, with_frozen(graph, settings.freeze), version)
    is_stepwise = graph.is_trainable and not isinstance(settings.optimizer, Solver)
    return replace(settings, precision=settings.precision or ("float32" if is_stepwise else "float64"))


def _with_optimizer(settings: Settings, graph: ModelGraph, version: int) -> Settings:
    loss = graph.loss
    if "optimizer" in settings.given or loss is None:
        return settings
    if settings.batch is None:
        if graph.updates or reads_training(loss) or {"patience", "clip"} & settings.given:
            return replace(settings, optimizer=Sgd())
        steps = settings.epochs if "epochs" in settings.given else GradientDescent.iterations
        return replace(settings, optimizer=GradientDescent(steps), given=settings.given - {*settings.stepwise_keys})
    solver = None if settings.stepwise_keys or graph.updates else derived("solver", lambda: _solver(loss), [loss])
    # A run that began under version 1 must go on with Adam.
    return replace(settings, optimizer=solver) if solver and (version > 1 or solver == Exact()) else settings


def _solver(loss: Node) -> Solver | None:
    """The solver for a formula. None for a network."""
    is_formula = not _is_network(loss)
    if not (is_formula or may_be_linear_least_squares(loss)):
        return None
    try:
        roots = read_residuals(loss)
    except GraphdlError:
        return Lbfgs() if is_formula else None
    count = unknowns(roots)[2]
    if first_nonlinear(roots) is None and 0 < count <= MOST_UNKNOWNS:
        return Exact()
    if not is_formula:
        return None
    return LevenbergMarquardt() if 0 < count <= _MOST_NONLINEAR_UNKNOWNS else Lbfgs()


def is_network(graph: ModelGraph) -> bool:
    """Whether the model has a hidden layer, an embedding, random draws or state."""
    loss = graph.loss
    return loss is not None and bool(graph.updates or derived("is network", lambda: _is_network(loss), [loss]))


def _is_network(loss: Node) -> bool:
    order = walk([loss], through_expansion)
    learned, of_data = param_dependents(order), dependents(order, in_role(Role.INPUT), through_expansion)

    def is_weights(node: Node) -> bool:
        """Whether it is several numbers that come from parameters alone."""
        count = product(node.shape)
        return node in learned and node not in of_data and (bool(size_names(count)) or bind(count, {}) > 1)

    def is_layer(node: Node) -> bool:
        return node.op is contract and node in of_data and any(map(is_weights, node.operands))

    hidden = dependents(order, is_layer, through_expansion)
    for node in order:
        is_embedding = node.op is gather and is_weights(node.operands[0]) and skip_movement(node.operands[0]).rank > 1
        reads_hidden = node.op in (contract, multiply) and not hidden.isdisjoint(node.operands)
        # Under stop_gradient, the gradient is not that of the loss, and so no solver can follow it.
        if (
            is_embedding
            or (reads_hidden and any(map(is_weights, node.operands)))
            or (node.op is stop_gradient and node in learned and node in walk([loss]))
        ):
            return True
    return reads_training(loss)
