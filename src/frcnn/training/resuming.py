"""Decides whether an order starts a run, goes on with one, or is met already."""

import os
from dataclasses import replace
from pathlib import Path

from frcnn.console import log
from frcnn.errors import FrcnnError
from frcnn.team.members import prints
from frcnn.training import run_folder
from frcnn.training.checkpoint import read_setup
from frcnn.training.order import Order
from frcnn.training.run_folder import CHECKPOINT, Run


def settle(order: Order, resume: str | Path | None, given: set[str]) -> tuple[Order, Path | Run | None]:
    """The order in full; and the folder to go on in, or the finished run. `given` names its settings."""
    if not resume and not order.data:
        raise FrcnnError("give the data to train on, or a folder to resume")
    folder = Path(resume).expanduser() if resume else order.folder_under_torchrun()
    if folder and folder.name == CHECKPOINT:
        folder = folder.parent
    restarted = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
    if folder and (resume or restarted) and (run := run_folder.finished_run(folder)):
        if prints():
            log.info(f"The run in {folder} has finished; to train its model further, use --model {folder}")
        return order, run
    if folder and (resume or (folder / CHECKPOINT).exists()):
        return order.resumed(read_setup(folder).order, folder, given if resume else None), folder
    order = replace(order, settings=replace(order.settings, out=folder or order.settings.out))
    run_folder.require_free(order.settings.out)
    return order, None
