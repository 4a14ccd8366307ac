"""A TensorFlow SavedModel: the converted network, between TensorFlow's own resizing and scaling."""

from pathlib import Path
from typing import Any

import jax
import tensorflow as tf
from jax.experimental import jax2tf

from frcnn.export.jax_network import network_function
from frcnn.images.depth import PixelRange
from frcnn.images.sizes import COARSEST_STRIDE
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec

jax.config.update("jax_traceback_in_locations_limit", 0)  # or the graph would hold paths of this machine


def write_savedmodel(model: FasterRcnn, folder: Path) -> None:
    spec = model.spec
    function, weights = network_function(model)
    shapes = [None, f"{COARSEST_STRIDE} * rows, {COARSEST_STRIDE} * columns, 3", None, None]
    network = jax2tf.convert(
        function,
        polymorphic_shapes=shapes,
        with_gradient=False,
        native_serialization_platforms=["cpu", "cuda"],
    )
    module = tf.Module()
    module.weights = [tf.Variable(weight, trainable=False) for weight in weights]
    module.classes = tf.Variable(spec.classes, trainable=False)
    module.confidence = tf.Variable(spec.confidence, trainable=False, dtype=tf.float32)
    module.thresholds = tf.Variable(spec.thresholds_of(spec.classes), trainable=False)

    pixel_range = spec.resize_rule.pixel_range

    def detect(image: Any, min_score: Any = None) -> dict[str, Any]:
        if pixel_range:
            image = _eight_bit(image, pixel_range)
        sides = tf.cast(tf.shape(image)[:2], tf.float64)
        size = _input_size(spec, sides)
        fill = tf.constant(spec.resize_rule.padding, tf.float32)
        margins = [[0, -size[0] % COARSEST_STRIDE], [0, -size[1] % COARSEST_STRIDE], [0, 0]]
        pixels = tf.pad(_resized(spec, image, size) - fill, margins) + fill
        width_and_height = tf.cast(size[::-1], tf.float32)
        least = tf.constant(spec.default_min_score, tf.float32) if min_score is None else min_score
        *results, valid = network(list(module.weights), pixels, width_and_height, least)
        boxes, scores, labels = (tf.boolean_mask(part, valid) for part in results)
        boxes *= tf.tile(tf.cast(sides[::-1], tf.float32) / width_and_height, [2])
        return {"boxes": boxes, "scores": scores, "labels": tf.cast(labels, tf.int64)}

    image = tf.TensorSpec([None, None, 3], tf.float32 if pixel_range else tf.uint8, "image")
    module.__call__ = tf.function(detect, autograph=False)
    module.__call__.get_concrete_function(image, tf.TensorSpec([], tf.float32, "min_score"))
    tf.saved_model.save(module, str(folder), signatures=module.__call__.get_concrete_function(image))


def _eight_bit(values: Any, pixel_range: PixelRange) -> Any:
    """As `PixelRange.eight_bit`."""
    levels = (values - pixel_range.black) * (255 / pixel_range.span)
    levels = tf.where(tf.math.is_nan(levels), 0.0, levels)
    return tf.cast(tf.round(tf.clip_by_value(levels, 0, 255)), tf.uint8)


def _input_size(spec: ModelSpec, sides: Any) -> Any:
    """As `ResizeRule.size`, for height and width."""
    if spec.resize == "stretch":
        return tf.constant([spec.image_size] * 2)
    short_side = spec.short_side or spec.image_size
    exact = sides * tf.minimum(spec.image_size / tf.reduce_max(sides), short_side / tf.reduce_min(sides))
    return tf.maximum(tf.cast(exact if spec.resize == "torchvision" else tf.round(exact), tf.int32), 1)


def _resized(spec: ModelSpec, image: Any, size: Any) -> Any:
    if spec.resize == "torchvision":
        return tf.image.resize(image, size)
    if spec.resize == "stretch":
        stretched = _cubic(_cubic(tf.cast(image, tf.float32), size[0]), size[1])
        return tf.clip_by_value(tf.round(stretched), 0, 255)
    for sides in ([tf.shape(image)[0], size[1]], size):  # Pillow rounds after each direction
        image = tf.floor(tf.image.resize(image, sides, antialias=True) + 0.5)
    return image


def _cubic(image: Any, count: Any) -> Any:
    """[H, W, 3] -> [W, count, 3], with OpenCV's cubic filter. TensorFlow's own is softer."""
    rows = tf.shape(image)[0]
    centres = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) * tf.cast(rows / count, tf.float32) - 0.5
    taps = tf.floor(centres) + tf.range(-1.0, 3.0)
    gap = tf.abs(centres - taps)
    weights = tf.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    read = tf.gather(image, tf.clip_by_value(tf.cast(taps, tf.int32), 0, rows - 1))
    return tf.einsum("nt,ntwc->wnc", weights, read)
