"""All that comes before the first step: a new run is planned, and a stopped one is checked and loaded."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import torch

from frcnn.datasets.dataset import Dataset, count_by_class
from frcnn.datasets.trained_on import remember
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.runtime.devices import Hardware
from frcnn.runtime.distributed import ProcessGroup
from frcnn.training import held_out, run_folder
from frcnn.training.checkpoint import CheckpointWriter, Setup, read_checkpoint
from frcnn.training.crop_plan import choose_cropping
from frcnn.training.fingerprint import DatasetFingerprint
from frcnn.training.loss_meter import Diverged
from frcnn.training.plan import plan_training, spec_of
from frcnn.training.resuming import StoppedRun
from frcnn.training.run_config import RunConfig
from frcnn.training.run_data import RunData, RunImages, load_run_data, reload_run_data, run_images
from frcnn.training.state import TrainState
from frcnn.utils.console import counted, log
from frcnn.utils.outputs import output_folder, write_json
from frcnn.utils.provenance import environment
from frcnn.utils.stored import to_stored
from frcnn.weights.model_file import Tensors, build_model, with_prefix, without_prefix

Start = str | FasterRcnn | StoppedRun  # a preset's name, a model to fine-tune, or a run to resume

_SHARE_FOR_CUTTING = 0.25  # of the time given, at most


@dataclass(frozen=True)
class PreparedRun:
    folder: Path
    hardware: Hardware
    setup: Setup
    data: RunData
    images: RunImages
    model: FasterRcnn
    state: TrainState
    saved_tensors: Tensors  # the checkpoint's, for the optimizer and the EMA

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    @property
    def fingerprint(self) -> DatasetFingerprint:
        return self.data.fingerprint


@contextmanager
def open_run(
    config: RunConfig, start: Start, hardware: Hardware, group: ProcessGroup, started: float
) -> Iterator[PreparedRun]:
    """For the main process, which holds the folder's lock during the block."""
    with TemporaryDirectory(prefix="frcnn-crops-") as scratch:
        if isinstance(start, StoppedRun):
            opening = _resumed_run(start, hardware, group, Path(scratch))
        else:
            opening = _new_run(config, start, hardware, group, Path(scratch), started)
        with opening as run:
            _write_config(run)
            _announce(run, group)
            _wait_for_all(run, group)
            yield run


@contextmanager
def join_run(hardware: Hardware, group: ProcessGroup) -> Iterator[PreparedRun]:
    """For the other processes, which start from the checkpoint that the main one names."""
    stopped: StoppedRun = group.broadcast()
    if not (stopped.folder / run_folder.CHECKPOINT).exists():
        raise FrcnnError(
            f"{stopped.folder}: this machine does not see the run there; all must share that folder"
        )
    with TemporaryDirectory(prefix="frcnn-crops-") as scratch:
        run = _load_run(stopped, hardware, Path(scratch))
        _wait_for_all(run, group)
        yield run


@contextmanager
def _new_run(
    config: RunConfig,
    start: str | FasterRcnn,
    hardware: Hardware,
    group: ProcessGroup,
    scratch: Path,
    started: float,
) -> Iterator[PreparedRun]:
    options = config.options
    spec = spec_of(start)
    model_folder = None if isinstance(start, str) else Path(config.model).parent
    data = load_run_data(
        config.data,
        options["val"],
        options["unlabelled"],
        spec,
        options["seed"],
        model_folder,
        options["classes"],
    )
    of_the_data: dict[str, Any] = {
        "trained_on": remember(data.training, spec.trained_on),
        "class_map": data.class_map,
        "pixel_range": data.pixel_range() or spec.pixel_range,
    }
    spec = replace(spec, **of_the_data)
    cropping = choose_cropping(spec, data.training, options, options["backbone"])
    deadline = started + _SHARE_FOR_CUTTING * config.budget if config.budget else math.inf
    images = run_images(data, cropping, spec, scratch, deadline=deadline)

    torch.manual_seed(options["seed"])
    classes = data.dataset.classes
    model, plan = plan_training(
        start, images.training, classes, options, cropping, hardware, group.world_size
    )
    model.spec = replace(model.spec, **of_the_data)
    crop_side, crops = (cropping.side, len(images.training)) if cropping else (None, None)
    setup = Setup(config.for_storing(), model.spec, plan, crop_side, crops)
    state = TrainState()

    with run_folder.locked(output_folder(options["out"], "train")) as folder:
        run_folder.require_free(folder)
        try:
            # From here on the run can be resumed, and that is also how the other processes start.
            writer = CheckpointWriter(folder, setup, data.fingerprint)
            writer.start(state, with_prefix("model", model.state_dict()))
            writer.wait()
            group.broadcast(StoppedRun(folder.absolute(), setup))
            state.seconds = monotonic() - started
            yield PreparedRun(folder, hardware, setup, data, images.for_recipe(plan.recipe), model, state, {})
        except BaseException as error:
            if not state.step or isinstance(error, Diverged):
                run_folder.release(folder)
            raise


@contextmanager
def _resumed_run(
    stopped: StoppedRun, hardware: Hardware, group: ProcessGroup, scratch: Path
) -> Iterator[PreparedRun]:
    with run_folder.locked(stopped.folder):
        group.broadcast(stopped._replace(folder=stopped.folder.absolute()))
        yield _load_run(stopped, hardware, scratch)


def _load_run(stopped: StoppedRun, hardware: Hardware, scratch: Path) -> PreparedRun:
    folder, setup = stopped
    config = setup.config
    saved = read_checkpoint(folder)
    data = reload_run_data(config.data, config.options, setup.spec, saved.fingerprint, setup.merges_copies)
    if changes := data.fingerprint.changes_since(saved.fingerprint):
        raise FrcnnError(
            f"{config.data} has changed since the run in {folder} began: {'; '.join(changes)}. "
            f"Undo that, or start a new run from its best model with --model {folder}"
        )
    if not setup.spec.trained_on:  # a checkpoint of version 1
        spec = replace(setup.spec, trained_on=remember(data.training))
        setup = replace(setup, spec=replace(spec, pixel_range=_pixel_range_of_version_1(data)))
    images = run_images(data, setup.cropping, setup.spec, scratch, most=setup.crops)
    images = images.for_recipe(setup.plan.recipe)
    model = build_model(setup.spec, without_prefix("model", saved.tensors), folder / run_folder.CHECKPOINT)
    return PreparedRun(folder, hardware, setup, data, images, model, saved.state, saved.tensors)


def _pixel_range_of_version_1(data: RunData) -> list[float] | None:
    """Such a run scaled whole numbers from 16 bits, and floats from the first usual range that held them."""
    own = data.training[0].appearance.glance().extremes
    if own is None:
        return None
    is_whole = own.white.is_integer() and own.white > 1
    return [0, 65535 if is_whole else next((white for white in (1, 255) if own.white <= white), 65535)]


def _wait_for_all(run: PreparedRun, group: ProcessGroup) -> None:
    """So that no step is timed, and no checkpoint replaced, before every process is ready."""
    if group.world_size > 1 and run.hardware.device.type == "cuda":
        torch.cuda.set_device(run.hardware.device)
    waiting_since = monotonic()
    run.state.seconds = group.broadcast(run.state.seconds)
    if not run.state.step:  # starting again does not count against the time, but the first start does
        run.state.seconds += monotonic() - waiting_since


def _write_config(run: PreparedRun) -> None:
    setup = run.setup
    data = run.data
    spec = asdict(setup.spec)
    del spec["confidence"], spec["class_confidences"]  # validation finds them later
    del spec["trained_on"]
    boxes = count_by_class(data.training, len(data.dataset.classes))
    content = {
        "command": setup.config.command,
        "data": data.dataset.source,
        "data_from_here": run_folder.ways_to(data.dataset.source, run.folder),
        "settings": setup.config.options,
        "plan": to_stored(setup.plan),
        "model": spec,
        **environment(run.hardware.device, run.hardware.precision),
        "trained_on": {"images": len(data.training), "boxes": boxes},
    }
    write_json(run.folder / run_folder.CONFIG, content)
    if data.held_out:
        held_out.save(run.folder, data.validation)


def _announce(run: PreparedRun, group: ProcessGroup) -> None:
    spec = run.setup.spec
    plan = run.setup.plan
    limits = [counted(plan.epochs, "epoch")] if plan.epochs else []
    if time := run.setup.config.options["time"]:
        limits.append(str(time))
    where = str(run.hardware.device)
    if group.world_size > 1:
        where += f" and {group.world_size - 1} more"
    log.info(
        f"Training {spec.preset} ({spec.backbone}) at up to {plan.image_size} px, batch {plan.recipe.batch}, "
        f"on {where} in {run.hardware.precision}, for {' or '.join(limits)}, into {run.folder}"
    )
    if plan.image_cost < 1:
        width, height = plan.canvas
        log.info(f"To fit more steps into that time, each shows {width}x{height} px of an image")
    if run.state.step:
        log.info(f"Resuming after step {run.state.step:,}, at {run.state.progress:.0%} of the run")
