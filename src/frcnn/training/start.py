"""From an order to a running loop: a new run is planned, and a saved one is checked and taken up."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, NamedTuple

import torch

from frcnn import memory
from frcnn.config import seconds
from frcnn.console import counted, log
from frcnn.data.dataset import Dataset, Sample, count_by_class
from frcnn.data.discovery import load_dataset
from frcnn.data.rare_classes import with_rare_classes_repeated
from frcnn.data.sources import absolute
from frcnn.data.splitting import training_and_validation
from frcnn.devices import Hardware
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.outputs import output_folder, write_json
from frcnn.provenance import environment
from frcnn.team.members import current_team
from frcnn.training import run_folder
from frcnn.training.checkpoint import Checkpoint, CheckpointWriter, Progress, Setup, read_checkpoint
from frcnn.training.cropping import Pictures, choose_cropping, cut_pictures
from frcnn.training.inventory import Inventory
from frcnn.training.loop import Loop, Outcome
from frcnn.training.order import Order
from frcnn.training.plan import prepare, preset_of
from frcnn.training.tally import KeepsFailing
from frcnn.weights.model_file import build_model, with_prefix, without_prefix

_SHARE_FOR_CUTTING = 0.25  # of the time given, at most


class _Data(NamedTuple):
    dataset: Dataset
    training: list[Sample]
    validation: list[Sample]
    held_out: bool
    inventory: Inventory


class _Ready(NamedTuple):
    model: FasterRcnn
    saved: Checkpoint
    data: _Data
    pictures: Pictures


@contextmanager
def leading(
    start: str | FasterRcnn | Path, order: Order, hardware: Hardware, started: float
) -> Iterator[tuple[Path, Dataset, Outcome]]:
    """Trains, and holds the run's folder for the block.

    `start` is a preset's name, a trained model, or a folder to resume. `started` is when the time began.
    """
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="frcnn-crops-")))
        if isinstance(start, Path):
            folder = stack.enter_context(run_folder.locked(start))
            current_team.get().from_leader((folder.absolute(), _anywhere(order)))
            ready = _taken_up(folder, order, scratch)
        else:
            ready = _planned(start, order, hardware, scratch, started)
            folder = stack.enter_context(run_folder.locked(output_folder(order.settings.out, "train")))
            run_folder.require_free(folder)
            progress = ready.saved.progress

            @stack.push
            def release_if_unused(_: object, error: BaseException | None, __: object) -> None:
                if not progress.step or isinstance(error, KeepsFailing):
                    run_folder.release(folder)

            # From here on the run can be resumed, and that is also how the other processes start.
            writer = CheckpointWriter(folder, ready.saved.setup, ready.saved.inventory)
            writer.start(progress, with_prefix("model", ready.model.state_dict()))
            writer.wait()
            current_team.get().from_leader((folder.absolute(), ready.saved.setup.order))
            progress.seconds = monotonic() - started
        _record(folder, ready, hardware)
        _announce(folder, ready.saved, hardware)
        yield folder, ready.data.dataset, _run(folder, ready, hardware)


def follow(hardware: Hardware) -> None:
    """Takes part in the leader's run."""
    folder, order = current_team.get().from_leader()
    if not (folder / run_folder.CHECKPOINT).exists():
        raise FrcnnError(f"{folder}: this machine does not see the run there; all must share that folder")
    with TemporaryDirectory(prefix="frcnn-crops-") as scratch:
        _run(folder, _taken_up(folder, order, Path(scratch)), hardware)


def _run(folder: Path, ready: _Ready, hardware: Hardware) -> Outcome:
    team = current_team.get()
    if team.size > 1 and hardware.device.type == "cuda":
        torch.cuda.set_device(hardware.device)
    # Also a meeting: no step is timed, and no checkpoint replaced, before all are ready.
    waiting, progress = monotonic(), ready.saved.progress
    progress.seconds = team.from_leader(progress.seconds) + (0 if progress.step else monotonic() - waiting)
    try:
        return Loop(ready.model, ready.saved, ready.pictures, hardware, folder).run()
    except (RuntimeError, MemoryError) as error:
        if not memory.ran_out(error):
            raise
        raise FrcnnError(
            f"{hardware.device} ran out of memory; lower imgsz, or take a smaller model"
        ) from None


def _load(order: Order, spec: ModelSpec) -> _Data:
    dataset = load_dataset(order.data, order.settings.val)
    if not spec.head_width and len(dataset.classes) > 1:
        log.warning(
            f"This model finds objects without naming them: the {len(dataset.classes)} classes become one"
        )
        dataset = dataset.as_one_class("object")
    training, validation, held_out = training_and_validation(dataset, order.settings.seed)
    inventory = Inventory.of(dataset.classes, train=training, val=validation)
    return _Data(dataset, training, validation, held_out, inventory)


def _planned(
    start: str | FasterRcnn, order: Order, hardware: Hardware, scratch: Path, started: float
) -> _Ready:
    preset, settings = preset_of(start), order.settings
    data = _load(order, spec := preset.spec if isinstance(start, str) else start.spec)
    cropping = choose_cropping(spec, preset, data.training, settings)
    tiling, side = cropping[:2] if cropping else (None, None)
    deadline = started + _SHARE_FOR_CUTTING * seconds(settings.time) if settings.time else math.inf
    pictures = cut_pictures(data.training, data.validation, tiling, side, scratch, deadline=deadline)
    torch.manual_seed(settings.seed)
    on_gpu = hardware.device.type != "cpu"
    model, plan = prepare(start, pictures.training, data.dataset.classes, settings, cropping, on_gpu)
    setup = Setup(_anywhere(order), model.spec, plan, side, len(pictures.training) if cropping else None)
    return _Ready(model, Checkpoint(setup, data.inventory, Progress(), {}), data, _as_shown(pictures, setup))


def _taken_up(folder: Path, order: Order, scratch: Path) -> _Ready:
    saved = read_checkpoint(folder)
    setup = replace(saved.setup, order=_anywhere(order))
    data = _load(order, setup.spec)
    if changes := data.inventory.changes_since(saved.inventory):
        raise FrcnnError(
            f"{order.data} has changed since the run in {folder} began: {'; '.join(changes)}. "
            f"Undo that, or start a new run from its best model with --model {folder}"
        )
    tiling = setup.spec.tiling()
    pictures = cut_pictures(data.training, data.validation, tiling, setup.crop_side, scratch, setup.crops)
    model = build_model(setup.spec, without_prefix("model", saved.tensors), folder / run_folder.CHECKPOINT)
    return _Ready(model, saved._replace(setup=setup), data, _as_shown(pictures, setup))


def _anywhere(order: Order) -> Order:
    """The same from any working folder."""
    val = order.settings.val and absolute(order.settings.val)
    return replace(order, data=absolute(order.data), settings=replace(order.settings, val=val))


def _as_shown(pictures: Pictures, setup: Setup) -> Pictures:
    repeats = with_rare_classes_repeated if setup.plan.recipe.augment else list
    return pictures._replace(training=repeats(pictures.training))


def _record(folder: Path, ready: _Ready, hardware: Hardware) -> None:
    (dataset, training, validation, held_out, _), setup = ready.data, ready.saved.setup
    config: dict[str, Any] = {"command": setup.order.command, "data": dataset.source}
    config |= {"settings": asdict(setup.order.settings), "plan": asdict(setup.plan)}
    config |= {"model": asdict(setup.spec), **environment(hardware.device, hardware.precision)}
    del config["model"]["confidence"]  # validation finds it later
    config["trained_on"] = {"images": len(training), "boxes": count_by_class(training, len(dataset.classes))}
    write_json(folder / run_folder.CONFIG, config)
    if held_out:
        run_folder.save_held_out(folder, validation)


def _announce(folder: Path, saved: Checkpoint, hardware: Hardware) -> None:
    spec, plan, step = saved.setup.spec, saved.setup.plan, saved.progress.step
    epochs, others = counted(plan.epochs, "epoch") if plan.epochs else "", current_team.get().size - 1
    length = " or ".join(filter(None, [epochs, saved.setup.order.settings.time]))
    where = f"{hardware.device}{f' and {others} more' * bool(others)} in {hardware.precision}"
    log.info(
        f"Training {spec.preset} ({spec.backbone}) at up to {plan.image_size} px, batch {plan.recipe.batch}, "
        f"on {where}, for {length}, into {folder}"
    )
    if step:
        log.info(f"Resuming after step {step:,}, at {saved.progress.share:.0%} of the run")
