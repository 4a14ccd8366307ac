"""What `inference` does around the network, in ONNX operators: resizing, padding, tiles, and the way back.

These functions are translated by onnxscript, and never run in Python. Pairs are height and width, in float64
as Python has them, so that sizes round alike. No single constant is divided by a tensor: OpenVINO fuses
such a division into the node before it, with the operands swapped.
"""

import math
from typing import Any, TypeAlias

from onnxscript import DOUBLE, FLOAT, INT64, UINT8, script
from onnxscript import opset18 as op
from onnxscript.values import Opset

from frcnn.images.depth import PixelRange
from frcnn.images.sizes import COARSEST_STRIDE
from frcnn.images.tiling import CROP_SHARE, LEVEL_MARGIN, LEVEL_STEP, Tiling
from frcnn.inference.tile_merging import CORE_SLACK, EDGE
from frcnn.model.spec import ModelSpec

# The caller replaces the one node of this set, `Network`, by the network.
HOLE = Opset("frcnn", 1)
_F32 = FLOAT.dtype
_F64 = DOUBLE.dtype
_I64 = INT64.dtype
_U8 = UINT8.dtype
# onnxscript cannot look through a `type` statement.
# ruff: noqa: UP040
Floats: TypeAlias = FLOAT[...]
Doubles: TypeAlias = DOUBLE[...]
Ints: TypeAlias = INT64[...]
Pixels: TypeAlias = UINT8[...]


def frame(spec: ModelSpec) -> Any:
    """A ModelProto: image [H, W, 3] and min_score [] -> boxes [N, 4], scores [N] and labels [N]."""
    tiling = spec.tiling()
    body = _in_tiles(spec, tiling) if tiling else _whole(spec)
    pixel_range = spec.resize_rule.pixel_range
    if pixel_range:
        body = _from_raw_values(body, pixel_range)
    return body.to_model_proto(
        input_types=[(FLOAT if pixel_range else UINT8)["height", "width", 3], FLOAT],
        output_types=[FLOAT["objects", 4], FLOAT["objects"], INT64["objects"]],
    )


@script()
def survivors(boxes: Floats, scores: Floats, groups: Ints, limit: Ints, threshold: Floats) -> Ints:
    """NMS within each group: [N, 4], [N] and [N] -> the places of at most `limit` boxes, best first.

    A box needs a score above zero.
    """
    # Moved apart, boxes of different groups never meet.
    spacing = op.ReduceMax(op.Concat(op.Reshape(boxes, [-1]), [0.0], axis=0)) + 1
    apart = boxes + op.Unsqueeze(op.Cast(groups, to=_F32) * spacing, [1])
    chosen = op.NonMaxSuppression(
        op.Unsqueeze(apart, [0]), op.Unsqueeze(scores, [0, 1]), limit, threshold, [0.0]
    )
    return op.Gather(chosen, 2, axis=1)


@script()
def _sides(image: Pixels) -> Doubles:
    return op.Cast(op.Shape(image, end=2), to=_F64)


@script()
def _as_box(pair: Doubles) -> Floats:
    return op.Cast(op.Gather(pair, [1, 0, 1, 0]), to=_F32)


@script()
def _padded_sides(sides: Doubles) -> Doubles:
    return op.Ceil(sides / COARSEST_STRIDE) * COARSEST_STRIDE


@script()
def _batch_shape(sides: Doubles) -> Ints:
    return op.Reshape(op.Concat([1], op.Cast(sides, to=_I64), [3], axis=0), [4])


@script()
def _resized_rows(rows: Pixels, length: Ints) -> Pixels:
    """[R, W] -> [R, length]"""
    shape = op.Reshape(op.Concat([1, 1], op.Shape(rows, end=1), length, axis=0), [4])
    resized = op.Resize(op.Unsqueeze(rows, [0, 1]), None, None, shape, mode="linear", antialias=1)
    return op.Squeeze(resized, [0, 1])


@script()
def _antialiased(image: Pixels, sides: Doubles) -> Pixels:
    # Along the last axis only. For uint8, ONNX Runtime's CUDA kernel refuses channels last, and it leaves
    # rows unwritten when the height shrinks.
    height = op.Cast(op.Slice(sides, [0], [1]), to=_I64)
    width = op.Cast(op.Slice(sides, [1], [2]), to=_I64)
    planes = op.Transpose(op.Reshape(image, [-1, 3]), perm=[1, 0])
    rows = op.Reshape(planes, op.Concat([-1], op.Shape(image, start=1, end=2), axis=0))  # [3 * H, W]
    narrowed = op.Transpose(_resized_rows(rows, width), perm=[1, 0])
    columns = op.Reshape(narrowed, op.Concat([-1], op.Shape(image, end=1), axis=0))  # [width * 3, H]
    resized = op.Transpose(_resized_rows(columns, height), perm=[1, 0])
    return op.Reshape(resized, op.Concat(height, width, [3], axis=0))


@script()
def _bilinear(image: Pixels, sides: Doubles) -> Floats:
    batch = op.Unsqueeze(op.Cast(image, to=_F32), [0])
    return op.Squeeze(op.Resize(batch, None, None, _batch_shape(sides), mode="linear"), [0])


@script()
def _bicubic(image: Pixels, sides: Doubles) -> Floats:
    # By way of two dimensions: ONNX Runtime would move a plain transpose past the resizing, and then fail.
    channels = op.Transpose(op.Reshape(op.Cast(image, to=_F32), [-1, 3]), perm=[1, 0])
    planes = op.Reshape(channels, op.Concat([1, 3], op.Shape(image, end=2), axis=0))
    resized = op.Resize(planes, None, None, op.Concat([1, 3], op.Cast(sides, to=_I64), axis=0), mode="cubic")
    return op.Transpose(op.Squeeze(op.Clip(op.Round(resized), 0.0, 255.0), [0]), perm=[1, 2, 0])


def _detector(spec: ModelSpec) -> Any:
    padding = [float(value) for value in spec.resize_rule.padding]

    @script()
    def detect(resized: Floats, min_score: Floats) -> tuple[Floats, Floats, Ints]:
        """The valid results, in the pixels of `resized`."""
        sides = _sides(resized)
        fill = op.Constant(value_floats=padding)
        pads = op.Concat([0, 0, 0], op.Cast(_padded_sides(sides) - sides, to=_I64), [0], axis=0)
        pixels = op.Pad(op.Cast(resized, to=_F32) - fill, pads) + fill
        boxes, scores, labels, valid = HOLE.Network(pixels, op.Slice(_as_box(sides), [0], [2]), min_score)
        rows = op.Reshape(op.NonZero(valid), [-1])
        return op.Gather(boxes, rows), op.Gather(scores, rows), op.Gather(labels, rows)

    return detect


def _from_raw_values(body: Any, pixel_range: PixelRange) -> Any:
    """As `PixelRange.eight_bit`."""
    black = float(pixel_range.black)
    gain = 255 / pixel_range.span

    @script()
    def from_raw_values(image: Floats, min_score: Floats) -> tuple[Floats, Floats, Ints]:
        levels = op.Where(op.IsNaN(image), 0.0, (image - black) * gain)
        boxes, scores, labels = body(op.Cast(op.Round(op.Clip(levels, 0.0, 255.0)), to=_U8), min_score)
        return boxes, scores, labels

    return from_raw_values


def _whole(spec: ModelSpec) -> Any:
    """As `ResizeRule`."""
    long_side = spec.image_size
    limits = [spec.image_size, spec.short_side or spec.image_size]
    stretched = spec.resize == "stretch"
    floored = spec.resize == "torchvision"
    detect = _detector(spec)
    resize = {"antialiased": _antialiased, "torchvision": _bilinear, "stretch": _bicubic}[spec.resize]

    @script()
    def whole(image: Pixels, min_score: Floats) -> tuple[Floats, Floats, Ints]:
        sides = _sides(image)
        long_and_short = op.Concat(op.ReduceMax(sides), op.ReduceMin(sides), axis=0)
        exact = sides * op.ReduceMin(op.Cast(op.Constant(value_ints=limits), to=_F64) / long_and_short)
        if stretched:
            fitted = sides * 0 + long_side
        elif floored:
            fitted = op.Floor(exact)
        else:
            fitted = op.Round(exact)
        size = op.Max(fitted, 1)
        found, scores, labels = detect(resize(image, size), min_score)
        boxes = found / _as_box(size) * _as_box(sides)
        return boxes, scores, labels

    return whole


def _level_detector(spec: ModelSpec, tiling: Tiling) -> Any:
    """As `tiling.windows` and `tile_merging.owned`, in the pixels of the scaled image."""
    side = tiling.side
    overlap = float(tiling.overlap)
    detect = _detector(spec)
    stride = side - overlap

    @script()
    def detect_at(image: Pixels, reach: Doubles, min_score: Floats) -> Floats:
        """[N, 6]: box, score and label. `reach` is the original's pixels for one of the network."""
        sides = _sides(image)
        scaled = op.Max(op.Round(sides / reach), 1)
        resized = _antialiased(image, scaled)
        counts = op.Max(op.Ceil((scaled - overlap) / stride), 1)
        size = op.Min(op.Min(scaled, side), _padded_sides((scaled + (counts - 1) * overlap) / counts))
        step = (scaled - size) / op.Max(counts - 1, 1)
        grid = op.Cast(counts, to=_I64)
        columns = op.Gather(grid, [1])
        found = op.ConstantOfShape([0, 6])
        for number in range(op.ReduceProd(grid, keepdims=0)):
            place = op.Cast(op.Concat(number / columns, op.Mod(number, columns), axis=0), to=_F64)
            start = op.Round(place * step)
            tile = op.Slice(resized, op.Cast(start, to=_I64), op.Cast(start + size, to=_I64), [0, 1])
            in_tile, scores, labels = detect(tile, min_score)
            boxes = in_tile + _as_box(start)

            # Each of a box's four sides against the same side of the tile, with the signs turned inwards.
            low = op.Constant(value_floats=[1.0, 1.0, -1.0, -1.0]) > 0
            inwards = op.Where(low, 1.0, -1.0)
            has_neighbour = op.Where(low, _as_box(place), _as_box(counts - 1 - place)) > 0
            edges = op.Where(low, _as_box(start), _as_box(start + size))
            before = _as_box(op.Round((place - 1) * step) + size)
            seams = (edges + op.Where(low, before, _as_box(op.Round((place + 1) * step)))) / 2
            opposite = op.Gather(boxes, [2, 3, 0, 1], axis=1)
            centres = (boxes + opposite) / 2 + CORE_SLACK * (opposite - boxes)
            foreign = ((boxes - edges) * inwards < EDGE) | ((centres - seams) * inwards < 0)
            faults = op.ReduceSum(op.Cast(foreign & has_neighbour, to=_F32), [1], keepdims=0)

            marks = op.Concat(op.Unsqueeze(scores, [1]), op.Unsqueeze(op.Cast(labels, to=_F32), [1]), axis=1)
            rows = op.Concat(boxes / _as_box(scaled) * _as_box(sides), marks, axis=1)
            found = op.Concat(found, op.Gather(rows, op.Reshape(op.NonZero(faults < 1), [-1])), axis=0)
        return found

    return detect_at


def _in_tiles(spec: ModelSpec, tiling: Tiling) -> Any:
    """As `Tiling.levels` and `tile_merging.merged`."""
    side = tiling.side
    tile = tiling.tile
    overlap = float(tiling.overlap)
    unseamed = float(tiling.held_without_seams)
    largest_known = (tiling.largest_object or math.inf) / tiling.scale
    detect_at = _level_detector(spec, tiling)
    nms_iou = [float(spec.detection_nms_iou)]

    @script()
    def in_tiles(image: Pixels, min_score: Floats) -> tuple[Floats, Floats, Ints]:
        long_side = op.ReduceMax(_sides(image), keepdims=0)
        whole = long_side / side
        largest_object = op.Min(long_side, largest_known)
        reach = op.Cast(tile, to=_F64) / side
        smallest = long_side * 0
        found = op.ConstantOfShape([0, 6])
        going = long_side > 0
        while going:
            seamless = reach * 1.001 >= whole
            held = op.Where(seamless, reach * unseamed, reach * overlap)
            going = held * 1.002 < largest_object
            largest = op.Where(going, held * LEVEL_MARGIN, 2 * long_side)
            rows = detect_at(image, reach, min_score)
            lengths = op.Gather(rows, [2, 3], axis=1) - op.Gather(rows, [0, 1], axis=1)
            longest = op.Cast(op.ReduceMax(lengths, [1], keepdims=0), to=_F64)
            own = op.Reshape(op.NonZero((longest >= smallest) & (longest <= largest)), [-1])
            found = op.Concat(found, op.Gather(rows, own), axis=0)
            reach = op.Where(seamless, whole / CROP_SHARE, op.Min(reach * LEVEL_STEP, whole))
            smallest = held / LEVEL_MARGIN
        all_boxes = op.Gather(found, [0, 1, 2, 3], axis=1)
        all_scores = op.Gather(found, 4, axis=1)
        all_labels = op.Cast(op.Gather(found, 5, axis=1), to=_I64)
        kept = survivors(
            all_boxes, all_scores, all_labels, op.Shape(all_scores), op.Constant(value_floats=nms_iou)
        )
        boxes = op.Gather(all_boxes, kept)
        scores = op.Gather(all_scores, kept)
        labels = op.Gather(all_labels, kept)
        return boxes, scores, labels

    return in_tiles
