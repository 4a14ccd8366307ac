"""A generated dataset in YOLO format: coloured shapes on a mottled ground."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from frcnn.utils.arrays import Doubles

# Each outline as its corners' distances from the centre, at even angles.
_OUTLINES = {"circle": [1.0] * 48, "square": [1.0] * 4, "triangle": [1.0] * 3, "star": [1.0, 0.45] * 5}


def write_shapes(
    folder: Path, counts: dict[str, int], size: tuple[int, int] = (320, 256), seed: int = 0
) -> None:
    """Writes `counts[split]` images for each split, their labels and a `data.yaml`."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True)
        for number in range(count):
            image, rows = _scene(size, rng)
            image.save(folder / split / "images" / f"{split}-{number:03}.jpg", quality=92)
            (folder / split / "labels" / f"{split}-{number:03}.txt").write_text("".join(rows))
    lines = [*(f"{split}: {split}/images" for split in counts), f"names: [{', '.join(_OUTLINES)}]", ""]
    (folder / "data.yaml").write_text("\n".join(lines))


def _scene(size: tuple[int, int], rng: np.random.Generator) -> tuple[Image.Image, list[str]]:
    ground = Image.fromarray(rng.integers(20, 110, (6, 8, 3), dtype=np.uint8))
    image = ground.resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    placed: list[tuple[Doubles, float]] = []
    rows = []
    for _ in range(rng.integers(3, 10)):
        radius = min(size) * rng.uniform(0.08, 0.2)
        centre = rng.uniform(radius, np.subtract(size, radius))
        if any(np.linalg.norm(centre - other) < 0.9 * (radius + reach) for other, reach in placed):
            continue
        placed.append((centre, radius))
        label = int(rng.integers(len(_OUTLINES)))
        distances = radius * np.array(list(_OUTLINES.values())[label])
        angles = np.linspace(0, 2 * np.pi, len(distances), endpoint=False) + rng.uniform(0, 2 * np.pi)
        corners = centre + distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        pen.polygon(corners.ravel().tolist(), fill=tuple(rng.integers(110, 256, 3).tolist()))
        low, high = corners.min(0) / size, corners.max(0) / size
        x, y = (low + high) / 2
        width, height = high - low
        rows.append(f"{label} {x:.5f} {y:.5f} {width:.5f} {height:.5f}\n")
    return image, rows
