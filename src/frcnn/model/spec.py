"""Everything but the weights that prediction needs. A model file stores this as JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    classes: list[str]
    preset: str  # whose recipe fine-tunes this model

    # Preprocessing
    image_size: int  # the long side is resized to this
    pixel_mean: list[float]  # RGB, on a scale of 0 to 1
    pixel_std: list[float]

    # Architecture
    backbone: str  # a timm architecture, without its weights' tag
    backbone_side: int | None  # set for a backbone that runs at one square size only
    strides: list[int]  # of the pyramid's maps, each twice the one before
    channels: int
    anchors: list[list[list[float]]]  # for each stride, the same number of [width, height]
    pooled_size: int
    head_width: int

    # Limits
    proposals: int
    proposal_nms_iou: float
    max_detections: int
    detection_nms_iou: float
