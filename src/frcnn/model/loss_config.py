"""What the losses teach: which examples are sampled, and how errors count."""

from dataclasses import dataclass, field

from frcnn.utils.stored import stored_as


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The defaults are frcnn's own; the reference presets depart from them."""

    # An anchor is positive from the first IoU on, and negative below the second.
    positive_iou: float = 0.6
    negative_iou: float = 0.3
    anchors: int | None = 256  # sampled in an image, up to half of them positive; None takes them all
    # Anchors between the two IoUs learn no score, so some score high. Without a second stage to reject them,
    # they must learn their object's box, and NMS then merges them with it.
    moves_undecided: bool = False

    candidates: int | None = None  # as in the spec, but for training
    proposals: int = 0  # 0: the spec's
    rois: int = field(default=128, metadata=stored_as("regions"))  # sampled in an image
    jittered_rois: int = 0  # moved copies of the objects, which RoIs are also sampled from
    positive_share: float = 0.5  # of those, at most

    # Smooth L1 is quadratic below beta; at 0 it is L1.
    rpn_box_beta: float = 0
    head_box_beta: float = 0
    box_loss_per_positive: bool = True  # or else per example sampled
    box_weight: float = 1  # of both box losses, against the class losses
    head_box_weight: float = 0.5  # of the head's, on top of that
