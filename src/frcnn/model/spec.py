"""Everything but the weights that prediction needs. A model file stores this as JSON."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from frcnn.images.depth import PixelRange
from frcnn.images.resizing import ResizeMethod, ResizeRule
from frcnn.images.tiling import Tiling
from frcnn.utils.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The defaults describe frcnn's own design; the reference presets depart from them."""

    classes: list[str] = field(default_factory=list)
    # What the classes of the training data became, if they were narrowed or merged. None: left out.
    class_map: dict[str, str | None] = field(default_factory=dict)
    preset: str = ""  # whose recipe fine-tunes this model
    trained_on: str = field(default="", repr=False)  # from `datasets.trained_on.remember`

    # Preprocessing
    image_size: int = 0  # the long side is resized to this
    short_side: int | None = None  # or less, where the short side would exceed this
    resize: ResizeMethod = "antialiased"
    tile: int | None = None  # if set, images are cut into tiles of this side, and each is resized like that
    largest_object: float | None = None  # a long side in resized pixels, which tiles overlap by
    pixel_range: list[float] | None = None  # black and white, for images of more than 8 bits
    pixel_mean: list[float] = field(default_factory=list)  # RGB, on a scale of 0 to 1
    pixel_std: list[float] = field(default_factory=list)

    # Backbone and neck
    backbone: str  # a timm architecture
    backbone_side: int | None = None  # set for a backbone that runs at one square size only
    backbone_taps: list[str] | None = None  # layers to read, in place of timm's feature maps
    backbone_norm_eps: float | None = None
    foundation: str | None = None  # a timm vision transformer, frozen, whose features join the pyramid
    neck: Literal["pyramid", "joined", "none"] = "pyramid"
    pyramid_norms: Literal["lateral", "all", "none"] = "lateral"
    strides: list[int] = field(default_factory=list)  # of the neck's maps, finest first
    channels: int

    # First stage
    # For each map, the same number of [width, height]. One list more adds a map of half the last one's size.
    anchors: list[list[list[float]]] = field(default_factory=list)
    anchor_offset: float = 0.5  # where in its cell an anchor is centred
    rpn_layers: int = 1
    rpn_shifts_corner: bool = False  # deltas move the top left corner, not the centre
    candidates: int | None = None  # if set, so many of each map's best anchors enter NMS, map by map
    min_proposal_score: float = 0
    proposals: int
    proposal_nms_iou: float = 0.7

    # Second stage
    head_width: int | None  # None: there is no second stage, and proposals are the result
    head_convs: int = 0
    head_layers: int = 2
    head_dropout: float = 0
    head_passes: int = 1  # each further pass scores and refines the boxes of the one before
    pooled_size: int = 7
    aligned_pooling: bool = True
    class_boxes: bool = False  # a box for each class, not one for all
    max_detections: int = 100
    detection_nms_iou: float = 0.5
    vote_iou: float | None = None  # if set, a result is the weighted mean of the boxes this close to it
    confidence: float = 0.5  # the lowest score that prediction keeps by default
    class_confidences: dict[str, float] = field(default_factory=dict)  # in its place, for these classes

    def thresholds_of(self, classes: list[str]) -> Floats:
        return np.array([self.class_confidences.get(name, self.confidence) for name in classes], np.float32)

    @property
    def default_min_score(self) -> float:
        """An export's. A negative one stands for each class's own threshold."""
        return -1 if self.class_confidences else self.confidence

    def tiling(self, tile: int | None = None) -> Tiling | None:
        """`tile` replaces the model's own, and 0 means none."""
        tile = self.tile if tile is None else tile
        # At another scale the objects' sizes are unknown.
        largest_object = self.largest_object if tile == self.tile else None
        return Tiling(tile, self.image_size, largest_object) if tile else None

    @property
    def resize_rule(self) -> ResizeRule:
        pixel_range = PixelRange(*self.pixel_range) if self.pixel_range else None
        rule = ResizeRule(self.image_size, self.short_side, self.resize, pixel_range=pixel_range)
        if self.resize == "torchvision":  # it pads with zero after normalising
            return replace(rule, padding=tuple(255 * mean for mean in self.pixel_mean))
        return rule
