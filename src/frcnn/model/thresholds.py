"""The lowest score to keep for each class: the model's own, as changed by the user's options."""

from dataclasses import replace

import numpy as np

from frcnn.config import ALL_CLASSES, Conf, Names, by_class, listed
from frcnn.datasets.classes import named_classes, require_known
from frcnn.datasets.fixing import class_name
from frcnn.model.spec import ModelSpec
from frcnn.utils.arrays import Floats


def with_conf(spec: ModelSpec, conf: Conf | None) -> ModelSpec:
    """One number replaces every threshold. A class that is not named keeps its own."""
    named = {class_name(name): value for name, value in by_class(conf).items()}
    if ALL_CLASSES in named:
        spec = replace(spec, confidence=named.pop(ALL_CLASSES), class_confidences={})
    require_known(named, spec.classes, "conf")
    return replace(spec, class_confidences=spec.class_confidences | named)


def thresholds_for(spec: ModelSpec, conf: Conf | None = None, classes: Names | None = None) -> Floats:
    """[K], and infinite for a class that is not among `classes`."""
    thresholds = with_conf(spec, conf).thresholds_of(spec.classes)
    if classes:
        thresholds[~np.isin(spec.classes, named_classes(listed(classes), spec.classes))] = np.inf
    return thresholds
