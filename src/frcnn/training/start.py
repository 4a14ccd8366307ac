"""From a dataset and settings to a finished run: what is trained on, by what plan, into which folder."""

import math
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from frcnn.config import TrainSettings, seconds
from frcnn.console import counted, log
from frcnn.data.crops import cut_crops
from frcnn.data.dataset import Dataset, Sample, count_by_class
from frcnn.data.rare_classes import with_rare_classes_repeated
from frcnn.data.splitting import training_and_validation
from frcnn.devices import Hardware
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.provenance import environment
from frcnn.training import run_folder
from frcnn.training.cropping import Cropping, choose_cropping
from frcnn.training.loop import Loop, Outcome, Pictures
from frcnn.training.plan import Plan, prepare, preset_of
from frcnn.training.validation import shuffled

_PICTURES_FOR_THE_LOSS = 16
_SHARE_FOR_CUTTING = 0.25  # of the time given, at most


def train(
    start: str | FasterRcnn,
    dataset: Dataset,
    settings: TrainSettings,
    hardware: Hardware,
    started: float,
    command: str,
) -> Outcome:
    """`start` is a preset's name or a trained model; `started` is when the time budget began."""
    preset = preset_of(start)
    if not preset.spec.head_width and len(dataset.classes) > 1:
        log.warning(
            f"This model finds objects without naming them: the {len(dataset.classes)} classes become one"
        )
        dataset = dataset.as_one_class("object")
    training, validation, held_out = training_and_validation(dataset, settings.seed)
    cropping = choose_cropping(
        preset.spec if isinstance(start, str) else start.spec, preset, training, settings
    )
    with TemporaryDirectory(prefix="frcnn-crops-") as scratch:
        deadline = started + _SHARE_FOR_CUTTING * seconds(settings.time) if settings.time else math.inf
        pictures = _pictures(training, shuffled(validation), cropping, Path(scratch), deadline)
        torch.manual_seed(settings.seed)
        on_gpu = hardware.device.type != "cpu"
        model, plan = prepare(start, pictures.training, dataset.classes, settings, cropping, on_gpu)
        if plan.recipe.augment:
            pictures = pictures._replace(training=with_rare_classes_repeated(pictures.training))

        config: dict[str, Any] = {
            "command": command,
            "data": dataset.source,
            "settings": asdict(settings),
            "plan": asdict(plan),
        }
        config |= {"model": asdict(model.spec), **environment(hardware.device, hardware.precision)}
        del config["model"]["confidence"]  # validation finds it later
        config["trained_on"] = {
            "images": len(training),
            "boxes": count_by_class(training, len(dataset.classes)),
        }
        folder = run_folder.start_run(settings.out, config)
        try:
            if held_out:
                run_folder.save_held_out(folder, validation)
            _announce(model.spec, plan, settings, hardware, folder)
            return Loop(model, plan, pictures, settings, hardware, folder, started).run()
        except torch.OutOfMemoryError:
            raise FrcnnError(
                f"{hardware.device} ran out of memory at batch {plan.recipe.batch}; lower the batch or imgsz"
            ) from None
        finally:
            run_folder.release_if_unused(folder)


def _pictures(
    training: list[Sample],
    validation: list[Sample],
    cropping: Cropping | None,
    scratch: Path,
    deadline: float,
) -> Pictures:
    few = validation[:_PICTURES_FOR_THE_LOSS]
    if not cropping:
        return Pictures(training, validation, few)
    tiling, side, _ = cropping
    crops = cut_crops(shuffled(training), tiling, side, scratch / "train", deadline=deadline)
    if not crops:
        raise FrcnnError(f"no object fits in a crop of tiles of {tiling.tile} px; raise tile, or set it to 0")
    log.info(
        f"The images are not resized whole: training uses {counted(len(crops), 'crop')} at "
        f"{tiling.scale:.0%} of full size, and prediction uses overlapping tiles of {tiling.tile} px "
        "(--tile changes this)"
    )
    return Pictures(crops, validation, cut_crops(few, tiling, side, scratch / "val", _PICTURES_FOR_THE_LOSS))


def _announce(spec: ModelSpec, plan: Plan, settings: TrainSettings, hardware: Hardware, folder: Path) -> None:
    length = " or ".join(
        filter(None, [counted(plan.epochs, "epoch") if plan.epochs else None, settings.time])
    )
    log.info(
        f"Training {spec.preset} ({spec.backbone}) at up to {plan.image_size} px, batch {plan.recipe.batch}, "
        f"on {hardware.device} in {hardware.precision}, for {length}, into {folder}"
    )
