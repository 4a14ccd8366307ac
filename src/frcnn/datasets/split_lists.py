"""Splits given as lists of images: VOC's `ImageSets/Main/train.txt` and Darknet's `train.txt`."""

import os
from collections import defaultdict

from frcnn.datasets import files
from frcnn.datasets.formats.parsing import read_lines
from frcnn.datasets.image_index import ImageIndex
from frcnn.datasets.problems import Problem


def read_split_lists(paths: list[str], index: ImageIndex, problems: list[Problem]) -> dict[str, list[str]]:
    """Each split's images, from whichever of `paths` are such lists."""
    named: dict[str, list[str]] = defaultdict(list)
    for path, word in (_lists_by_name(paths, index) | _darknet_lists(paths, index)).items():
        split = word if word == "trainval" else files.SPLIT_WORDS[word]
        named[split] += read_image_list(path, index, problems)
    # trainval is the other two together: it only adds what they leave out.
    taken = {*named["train"], *named["val"]}
    rest = [image for image in named.pop("trainval", []) if image not in taken]
    named["val" if named["train"] and not named["val"] else "train"] += rest
    return {split: images for split, images in named.items() if images}


def read_image_list(path: str, index: ImageIndex, problems: list[Problem]) -> list[str]:
    images = []
    for line in filter(None, map(str.strip, read_lines(path))):
        first = line.split()[0]  # some lists go on after the image, with a flag or the label file
        name = first if first != line and not index.find(line, path) and index.find(first, path) else line
        images.append(index.resolve(name, path, problems))
    return list(filter(None, images))


def _lists_by_name(paths: list[str], index: ImageIndex) -> dict[str, str]:
    stems = ((path, files.stem_of(path).lower()) for path in paths)
    words = {path: stem for path, stem in stems if stem in files.SPLIT_WORDS}
    lists = [path for path in words if files.suffix_of(path) == ".txt" and not index.has_stem_of(path)]
    # VOC has lists for other tasks too, such as ImageSets/Segmentation.
    voc = [path for path in lists if f"{os.sep}ImageSets{os.sep}" in path.removeprefix(index.root)]
    main = [path for path in voc if files.name_of(files.folder_of(path)) in ("Main", "ImageSets")]
    plain = files.not_nested([path for path in lists if path not in voc], index.images)
    return {path: words[path] for path in main or plain}


def _darknet_lists(paths: list[str], index: ImageIndex) -> dict[str, str]:
    """The lists that an `obj.data` names in lines like `valid = data/test.txt`."""
    lists: dict[str, str] = {}
    for path in files.not_nested([path for path in paths if files.suffix_of(path) == ".data"], index.images):
        for key, _, value in (line.partition("=") for line in read_lines(path)):
            beside = os.path.join(files.folder_of(path), files.name_of(files.native(value)))
            if key.strip() in files.SPLIT_WORDS and os.path.isfile(beside):
                lists.setdefault(beside, key.strip())
    return lists
