"""Generated sets with any number of classes and objects."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 512
COUNT = 20


def write_set(folder, classes, objects):
    """Discs on a jittered grid, a colour for each class."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    across = int(np.ceil(objects**0.5)) + 1
    colours = rng.integers(80, 256, (classes, 3))
    for number in range(COUNT):
        image = Image.new("RGB", (SIDE, SIDE), (40, 40, 40))
        rows = []
        for cell in rng.permutation(across**2)[:objects]:
            label = rng.integers(classes)
            side = rng.uniform(0.6, 0.9) / across
            x, y = (np.array(divmod(cell, across)) + rng.uniform(0.45, 0.55, 2)) / across
            ImageDraw.Draw(image).circle((x * SIDE, y * SIDE), side * SIDE / 2, tuple(colours[label]))
            rows.append(f"{label} {x:.5f} {y:.5f} {side:.5f} {side:.5f}\n")
        image.save(folder / f"{number}.jpg", quality=92)
        (folder / f"{number}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("".join(f"class {label}\n" for label in range(classes)))
    return folder
