"""Decides whether a request starts a run, goes on with one, or has been met already."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import is_main_process
from frcnn.training import run_folder
from frcnn.training.checkpoint import Setup, read_setup
from frcnn.training.run_config import RunConfig
from frcnn.training.run_folder import CHECKPOINT, Run
from frcnn.utils.console import log


class StoppedRun(NamedTuple):
    folder: Path
    setup: Setup


def find_earlier_run(
    config: RunConfig, resume: str | Path | None, given: set[str]
) -> tuple[RunConfig, StoppedRun | Run | None]:
    """The config in full, and the run to go on with or the finished one. `given` names the user's options."""
    if not resume and not config.data:
        raise FrcnnError("give the data to train on, or a folder to resume")
    folder = Path(resume).expanduser() if resume else config.folder_under_torchrun()
    if folder is None:
        run_folder.require_free(config.options["out"])
        return config, None
    if folder.name == CHECKPOINT:
        folder = folder.parent

    restarted = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
    if (resume or restarted) and (finished := run_folder.finished_run(folder)):
        if is_main_process():
            log.info(f"The run in {folder} has finished; to train its model further, use --model {folder}")
        return config, finished
    if resume or (folder / CHECKPOINT).exists():
        setup = read_setup(folder)
        config = config.resumed(setup.config, folder, given if resume else None)
        return config, StoppedRun(folder, replace(setup, config=config.for_storing()))
    run_folder.require_free(folder)
    return config.with_options(out=folder), None
