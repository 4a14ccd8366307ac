"""The default model at 512 px: training from JPEG files, beside steps on batches already on the device."""

import csv
import statistics
from itertools import count, cycle, islice
from pathlib import Path

from PIL import Image
from timing import seconds, show

from frcnn import Detector, convert
from frcnn.config import TrainOptions, checked
from frcnn.datasets.discovery import load_dataset
from frcnn.ops.triton_check import triton_works
from frcnn.training.augment import training_augmenter
from frcnn.training.loader import Loader
from frcnn.training.plan import plan_training
from frcnn.training.step import TrainStep
from frcnn.weights.model_file import load_model


def feeding(args, folder):
    for name, size in (("512x512 files", (512, 512)), ("12-megapixel files", (4000, 3000))):
        data = _resized_copy(args.data, folder / name, size, images=640 if args.on_gpu else 64)
        detector = Detector(device=args.device)
        run = detector.train(
            data, out=folder / f"{name} run", imgsz=512, epochs=5, pretrained=args.pretrained
        )
        with (run.folder / "metrics.csv").open() as file:
            first, *later = (float(row["images_per_second"]) for row in csv.DictReader(file))
        rate = statistics.median(later)
        ceiling = _rate_on_device(args, run.model, data)
        show(f"{name}: steps alone", f"{ceiling:7.1f} images/s")
        show(f"{name}: frcnn train, first epoch", f"{first:7.1f} images/s, {first / ceiling:.0%}")
        show(f"{name}: frcnn train, later epochs", f"{rate:7.1f} images/s, {rate / ceiling:.0%}")
        files = [sample.image for sample in load_dataset(data).splits["all"][:40]]
        for how, time in _prediction_times(detector, files).items():
            show(f"{name}: Detector.predict, {how}", f"{1000 * time:7.1f} ms an image")


def _resized_copy(data, folder, size, images):
    """YOLO's labels are shares of the image, so they hold at any size."""
    copy = convert(data, to="yolo", out=folder / "copy")
    dataset = load_dataset(copy)
    labels = {path.stem: path for path in copy.rglob("*.txt")}
    (folder / "set").mkdir()
    (folder / "set/classes.txt").write_text("\n".join(dataset.classes))
    for number, sample in enumerate(islice(cycle(dataset.splits["train"]), images)):
        image = Image.open(sample.image).convert("RGB").resize(size)
        image.save(folder / f"set/{number}.jpg", quality=92, comment=str(number))
        (folder / f"set/{number}.txt").write_bytes(labels[Path(sample.image).stem].read_bytes())
    return folder / "set"


def _rate_on_device(args, model_file, data):
    dataset = load_dataset(data)
    device = args.hardware.device
    samples = dataset.splits["all"]
    options = checked(TrainOptions, {"imgsz": 512})
    model, plan = plan_training(load_model(model_file), samples, dataset.classes, options)
    augmenter = training_augmenter(samples, model.spec, plan, options)
    loader = Loader(augmenter, plan.recipe.batch, 0, device, few_shapes=args.on_gpu)
    batches = cycle([batch.to(device) for batch in islice(loader.batches(), 10)])
    step = TrainStep(model, plan, args.hardware, cuda_graphs=triton_works(device))
    numbers = count()
    return plan.recipe.batch / seconds(lambda: step(next(batches), next(numbers), 0.01), warm_up=5, calls=10)


def _prediction_times(detector, files):
    return {
        "one file at a time": seconds(lambda: [detector.predict(f) for f in files], rounds=1) / len(files),
        "a list": seconds(lambda: detector.predict(files), rounds=1) / len(files),
    }
