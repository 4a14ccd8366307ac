"""From samples to training examples: which steps of `transforms.py` a run uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator

from frcnn.config import AugmentOptions
from frcnn.datasets.dataset import Kind, Sample
from frcnn.images.resizing import ResizeRule
from frcnn.images.sizes import Sizing
from frcnn.model.spec import ModelSpec
from frcnn.training.image_cache import ImageCache
from frcnn.training.plan import Plan
from frcnn.training.transforms import (
    ColourJitter,
    Example,
    Flip,
    Mosaic,
    QuarterTurns,
    Rotation,
    Transform,
    WholeImage,
    apply,
)
from frcnn.training.user_transform import UserFunction, UserTransform

_SCALE = 1.3


@dataclass(frozen=True)
class Augmenter:
    samples: list[Sample]
    images: ImageCache
    steps: list[Transform]
    size: Sizing  # from a sample's width and height to its examples'
    padding: tuple[int, ...]  # RGB

    @property
    def makes_mosaics(self) -> bool:
        return any(isinstance(step, Mosaic) for step in self.steps)

    def example(self, indices: Sequence[int], rng: Generator) -> Example:
        """Of one sample, or a mosaic of four."""
        first, *partners = (self._load(self.samples[index]) for index in indices)
        return apply(self.steps, replace(first, partners=partners), rng)

    def _load(self, sample: Sample) -> Example:
        ignored = sample.kinds != Kind.PLAIN
        return Example(
            self.images[sample], (sample.width, sample.height), sample.boxes, sample.labels, ignored
        )


def training_augmenter(
    samples: list[Sample],
    spec: ModelSpec,
    plan: Plan,
    options: AugmentOptions,
    transform: UserFunction | None = None,
) -> Augmenter:
    own: list[Transform] = [UserTransform(transform, len(spec.classes))] if transform else []
    rule = spec.resize_rule
    if not plan.recipe.augment:
        plain = plain_augmenter(samples, rule, options["flip"])
        return replace(plain, steps=plain.steps + own)

    def is_on(choice: bool | None) -> bool:
        return options["overhead"] if choice is None else choice

    scale = options["scale"] or _SCALE
    mosaic = Mosaic(
        plan.canvas,
        plan.image_size,
        rule.padding_colour,
        each_source=[QuarterTurns()] if is_on(options["quarter_turns"]) else [],
        each_tile=[ColourJitter() if options["colour"] is None else ColourJitter(options["colour"])],
        scale_range=(1 / scale, scale),
    )
    steps: list[Transform] = [mosaic]
    if options["flip"]:
        steps.append(Flip())
    if is_on(options["vflip"]):
        steps.append(Flip(upside_down=True))
    if options["rotate"]:
        steps.append(Rotation(options["rotate"], rule.padding_colour))
    largest_shown = ResizeRule(round(plan.image_size * scale), pixel_range=rule.pixel_range)
    images = ImageCache(samples, largest_shown, enlarge=False)
    return Augmenter(samples, images, steps + own, lambda width, height: plan.canvas, rule.padding_colour)


def plain_augmenter(samples: list[Sample], rule: ResizeRule, flip: bool) -> Augmenter:
    """Each image as prediction would see it, or its mirror image."""
    steps: list[Transform] = [WholeImage()]
    if flip:
        steps.append(Flip())
    return Augmenter(samples, ImageCache(samples, rule), steps, rule.size, rule.padding_colour)
