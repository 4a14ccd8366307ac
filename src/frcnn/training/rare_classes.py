"""Shows the images of rare classes more often."""

import numpy as np

from frcnn.datasets.dataset import Kind, Sample

_COMMON_SHARE = 0.25  # of the images


def with_rare_classes_repeated(samples: list[Sample]) -> list[Sample]:
    """An image is repeated by the square root of how much rarer its rarest class is than a common one."""
    classes = [np.unique(sample.labels[sample.kinds == Kind.PLAIN]) for sample in samples]
    shares = np.bincount(np.concatenate(classes)) / len(samples)
    common = min(_COMMON_SHARE, shares[shares > 0].mean())
    repeats = [int(np.sqrt(common / shares[own].min(initial=common))) for own in classes]
    return [sample for sample, count in zip(samples, repeats, strict=True) for _ in range(count)]
