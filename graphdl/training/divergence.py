"""When training has met a number that is not finite: find the step and the cause, and go back to good parameters."""

import bisect

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, walk
from graphdl.graph.model import ModelGraph
from graphdl.interpret import Formulas
from graphdl.training.causes import action_of, first_not_finite, kind_of
from graphdl.training.optimizers import RATE
from graphdl.training.run import Run, Snapshot


def is_sound(run: Run, graph: ModelGraph) -> bool:
    """State may be infinite, as a running minimum starts. An optimiser's infinite memory would stall it unseen."""
    has_nan_state = any(np.isnan(run.values[name]).any() for name in graph.state)
    others = run.program.updates.keys() - graph.state.keys()
    return not has_nan_state and all(np.isfinite(run.values[name]).all() for name in others)


def recover(
    run: Run, graph: ModelGraph, snapshots: list[Snapshot], first_loss: float, best: Snapshot | None
) -> GraphdlError:
    """Leave the run at good parameters, and give the error to raise.

    The snapshots are sound ones, oldest first, and the first is from the start of the fit.
    """

    def replay(stop: int) -> Array:
        run.restore([snapshot for snapshot in snapshots if snapshot.step <= stop][-1])
        losses = [np.zeros(0)]
        while run.step < stop:
            losses.append(run.advance(stop - run.step)[0])
        return np.concatenate(losses)

    def has_failed_after(step: int) -> bool:
        return not (np.isfinite(replay(step + 1)).all() and is_sound(run, graph))

    failed = bisect.bisect_left(range(run.step - 1), True, snapshots[-1].step, key=has_failed_after)
    replay(failed)
    error = _explain(run, graph)

    # After a sudden fault the step before it is the best there is. After a blow-up it is of no use.
    kept = max(failed - 1, snapshots[0].step)
    replay(kept)
    is_sudden = kept > snapshots[0].step and run.advance(1)[0][0] <= first_loss
    if best is not None:
        run.restore(best)
        error.notes.append("training stopped, and went back to the parameters of its best epoch")
    elif is_sudden:
        replay(kept)
        error.notes.append("training stopped, and went back to the last parameters that gave a finite loss")
    else:
        run.restore(snapshots[0])
        error.notes.append("training stopped, and went back to the parameters that it began with")
    if failed:
        error.notes.append("a lower learning rate, clip = 1, or inputs scaled by zscore may help")
    return error


def _explain(run: Run, graph: ModelGraph) -> GraphdlError:
    """Take the failing step in NumPy, and follow what is not finite back to where it arose."""
    epoch, step = divmod(run.step, run.batches.per_epoch)
    opening = f"training diverged in step {step + 1} of epoch {epoch + 1}"
    values, bounds = run.inputs(1)
    rows = int(bounds[-1])
    computed = Formulas(walk(run.program.roots))(values | {RATE.attrs["name"]: values[RATE.attrs["name"]][0]}, rows)

    loss = run.program.outputs["loss"]
    for name, root in [(None, loss), *run.program.updates.items()]:
        if cause := first_not_finite(root, computed):
            found = kind_of(computed[cause])
            if cause.op.name == "variable":
                culprit = f"{_owner(cause.attrs['name'])} holds {found}"
            elif name in graph.state or cause in walk([loss]):
                culprit = f"{action_of(cause)} gives {found} here"
            elif cause.origin == root.origin:
                culprit = f"the optimizer's step gives {found}"
            else:
                culprit = f"the gradient of this gives {found}"
            what = "the loss" if name is None else f"the update of {_owner(name)}"
            notes = [f"this last batch has only {rows} of {run.batches.size} rows"] * (rows < run.batches.size)
            return GraphdlError(f"{opening}: {what} is not finite, because {culprit}", cause.origin.span, notes)
    # Native code rounds in another order, so it can overflow a step sooner than NumPy.
    assert graph.loss is not None
    return GraphdlError(f"{opening}: the numbers have outgrown {loss.dtype}", graph.loss.origin.span)


def _owner(name: str) -> str:
    """The user's own name in one that the engine has made, such as `w@mean`."""
    return name.partition("@")[0]
