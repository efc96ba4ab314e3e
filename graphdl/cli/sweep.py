"""`graphdl sweep`."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from graphdl._util.notices import note
from graphdl.backends import get_backend
from graphdl.cli.progress import TerminalMonitor
from graphdl.cli.terminal import notify, say
from graphdl.outputs.paths import TRIALS_PLOT_FILE, TRIALS_TABLE_FILE
from graphdl.tuning.result import TrialTable
from graphdl.tuning.space import SearchSpace
from graphdl.tuning.sweep import SweepMonitor, SweepRequest, run_sweep
from graphdl.tuning.trial import Ranking, Trial

_SECONDS_BETWEEN_LINES = 2.0


def sweep(options: Namespace) -> None:
    request = SweepRequest(
        path=options.model,
        space=SearchSpace.of(options.set),
        consts={},
        data=options.data,
        inputs={name: Path(file) for name, file in options.input},
        trials=options.trials,
        jobs=options.jobs,
        ranking=Ranking.of(options.maximize, options.minimize),
        out=options.out,
        resume=options.resume,
        storage=options.storage,
        study=options.study,
        backend=get_backend(options.backend, options.threads),
        monitor=_TerminalSweepMonitor(prints_table=not options.json),
    )
    result = run_sweep(request)
    if options.json:
        say(result.to_json())
    else:
        say(f"\n{result.summary}")
        say(f"the table and its plot are {result.folder / TRIALS_TABLE_FILE} and {TRIALS_PLOT_FILE}")


class _TerminalSweepMonitor(SweepMonitor):
    """Prints a line of progress now and then, and the table as soon as it is known."""

    final_run = TerminalMonitor()

    def __init__(self, prints_table: bool) -> None:
        super().__init__()
        self._prints_table = prints_table

    def trial_callback(self, ranking: Ranking) -> Callable[[int, int, Trial], None]:
        due = time.monotonic() + _SECONDS_BETWEEN_LINES

        def report(finished: int, count: int, trial: Trial) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due, name = time.monotonic() + _SECONDS_BETWEEN_LINES, ranking.name
                outcome = "failed" if trial.failure else f"{name} {trial.scores.get(name, math.nan):.4g}"
                notify(f"{finished}/{count} trials  {trial.options}  {outcome}")

        return report

    def on_ranked(self, table: TrialTable) -> None:
        if self._prints_table:
            say(str(table))

    def on_interrupt(self, folder: Path) -> None:
        note([f"stopped: to go on with the sweep in {folder}, run the same command with --resume"])
        raise KeyboardInterrupt from None  # so that SIGTERM gives the same exit status
