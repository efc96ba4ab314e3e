"""What is settled before any trial: that the model and data are sound, that trials are comparable, and by what."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from graphdl import storage
from graphdl.backends import Backend
from graphdl.data.settings import read_settings as read_data_settings
from graphdl.errors import GraphdlError
from graphdl.sweep.scoring import Terms, choose_ranking
from graphdl.sweep.space import Space
from graphdl.sweep.trial import BY_LOSS, Ranking
from graphdl.sweep.trial_runner import Bench, Data, Job, UnfairError, unfair_split
from graphdl.training import BoundModel, read_settings
from graphdl.training.fingerprint import Fact, fingerprint

_SPLIT_KEYS = ("validation", "test", "split", "seed")
_HELD_OUT_SHARE = 0.2
# If no probe is sound, so many points of a grid are tried before the fault is taken to be in all of them.
_MOST_FURTHER_PROBES = 30


@dataclass(frozen=True)
class Plan:
    space: Space
    count: int
    ranking: Ranking
    # It has read the data already.
    bench: Bench
    # What the results depend on, for a sweep that is resumed or shared.
    facts: dict[str, Fact]
    # Such as "55 validation rows"
    scored_on: str
    notices: list[str]
    # What a check finds wrong at every point that was tried. Only a sweep that has begun may go on despite it.
    mistake: GraphdlError | None


def make_plan(job: Job, space: Space, count: int, asked: Ranking | None, backend: Backend) -> Plan:
    job, notices = _with_validation(job, space)
    bench = Bench(job, backend)
    try:
        sound = _sound_probes(bench, space)
        model, data = next(sound)
    except GraphdlError as error:
        error.notes += notices if "hold out" in error.message else []
        raise
    graph, prepared = model.graph, data.prepared
    assert graph.loss is not None
    ranking, terms = choose_ranking(graph, asked), Terms(graph.loss)
    yardstick = terms.yardstick if ranking.name == BY_LOSS.name else None
    bench.job = replace(job, held_out=data.held_out, yardstick=yardstick)

    settings = read_settings(model.header.train)
    facts = fingerprint(model.file, settings, False, prepared)
    facts["train.epochs"] = Fact(str(settings.epochs))
    facts["held out"] = Fact(data.held_out, "the choice of held-out rows")
    facts["space"] = Fact(storage.checksum({}, {"": ascii(space.axes)}), "what --set sweeps over")
    facts["the ranking"] = Fact(f"--{'maximize' if ranking.is_maximized else 'minimize'} {ranking.name}")
    checksums: dict[str, str] = {}
    starts: list[str] = []
    mistake = _mistake(model, data)
    for each, its_data in chain([(model, data)], sound):
        mistake = mistake and _mistake(each, its_data)
        if its_data.key not in checksums:
            checksums[its_data.key] = _checksum(its_data)
            start = each.settings().warm_start
            starts += [storage.checksum(storage.read(start.path).tensors)] if start else []
    if mistake:
        bench = Bench(replace(bench.job, is_new=False), backend)
    facts["all data"] = Fact(" ".join(checksums.values()), "the data")
    facts["starts"] = Fact(" ".join(starts), "the saved model that init names")

    notices += ["the loss in the table leaves out the penalty on the parameters"] * bool(terms.penalties)
    rows = prepared.validation.rows if prepared.validation else 0
    scored_on = f"the mean of {len(prepared.folds)} folds" if prepared.folds else f"{rows:,} validation rows"
    return Plan(space, count, ranking, bench, facts, scored_on, [*prepared.notices, *notices], mistake)


def _mistake(model: BoundModel, data: Data) -> GraphdlError | None:
    try:
        model.check(data.prepared.sets)
    except GraphdlError as error:
        return error
    return None


def _with_validation(job: Job, space: Space) -> tuple[Job, list[str]]:
    """It refuses a sweep over the settings of the split, though they be given through a const."""
    first = None
    for point in space.probes():
        try:
            settings = read_data_settings(job.file_at(point).header)
        except GraphdlError:
            continue
        first = first or settings
        for key in (*_SPLIT_KEYS, "folds"):
            if getattr(settings, key) != getattr(first, key):
                raise unfair_split(f"sweeping data.{key.replace('folds', 'validation')}")
    if first is None or first.validation or first.folds:
        return job, []
    share = round(_HELD_OUT_SHARE * (1 - first.fraction("test")), 6)
    notice = f"the model has no validation set, so a fifth of its training rows is held out (data.validation={share})"
    return replace(job, overrides=job.overrides | {"data.validation": share}), [notice]


def _sound_probes(bench: Bench, space: Space) -> Iterator[tuple[BoundModel, Data]]:
    """A fault at some points is left for their trials to report. If every point has one, the first is raised."""
    errors, is_found = [], False
    size = int(space.size) if space.is_grid else 0
    further = (space.point(at) for at in range(0, size, -(-size // _MOST_FURTHER_PROBES) or 1) if not is_found)
    for point in chain(space.probes(), further):
        try:
            model, data = bench.set_up(point)
        except UnfairError:
            raise
        except GraphdlError as error:
            errors.append(error)
            continue
        is_found = True
        yield model, data
    if not is_found:
        raise errors[0]


def _checksum(data: Data) -> str:
    arrays = {id(array): array for each in data.prepared.sets.values() for array in each.arrays.values()}
    return storage.checksum({str(number): array for number, array in enumerate(arrays.values())})
