"""Works out which files make up a dataset, and which images belong to which split."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from frcnn.data import files
from frcnn.data.data_yaml import DataYaml, list_images, list_label_files, read_data_yaml
from frcnn.data.dataset import Problem
from frcnn.data.formats.parsing import read_lines
from frcnn.data.formats.yolo import is_class_list
from frcnn.data.image_index import ImageIndex
from frcnn.errors import FrcnnError

_USUAL_YAML_STEMS = ("data", "dataset")


@dataclass
class Layout:
    root: str
    images: list[str]
    others: list[str]  # every other file that may hold labels or class names
    config: DataYaml | None = None
    listed: dict[str, list[str]] = field(default_factory=dict)  # splits, where a file spells them out

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images, self.root)


def find_layout(path: str, problems: list[Problem]) -> Layout:
    """`path` is a folder, a `data.yaml`, or one file of labels."""
    if os.path.isdir(path):
        return _from_folder(path, problems)
    folder = files.folder_of(path)
    if files.suffix_of(path) in (".yaml", ".yml"):
        config = read_data_yaml(path)
        if config is None:
            raise FrcnnError(f"{path}: not a dataset's YAML file: it has neither `train:` nor `names:`")
        return _from_yaml(config, problems) if config.entries else _from_folder(folder, problems, config)
    if files.suffix_of(path) in (".data", ".txt"):
        return _from_folder(folder, problems)
    root = files.folder_of(folder) if files.name_of(folder).lower() in files.LABEL_FOLDERS else folder
    return Layout(root, list(filter(files.is_image, files.walk(root))), [path])


def _from_yaml(config: DataYaml, problems: list[Problem]) -> Layout:
    listed = list_images(config, problems)
    images = list(dict.fromkeys(image for split in listed.values() for image in split))
    root = files.folder_of(config.path)
    class_lists = filter(is_class_list, files.walk(root, recursive=False))
    return Layout(
        root, images, list(dict.fromkeys([*list_label_files(images), *class_lists])), config, listed
    )


def _from_folder(root: str, problems: list[Problem], config: DataYaml | None = None) -> Layout:
    images: list[str] = []
    others: list[str] = []
    for path in files.walk(root):
        (images if files.is_image(path) else others).append(path)
    config = config or _governing_yaml(images, others)
    if config and config.entries:
        return _from_yaml(config, problems)
    if files.name_of(root).lower() in files.IMAGE_FOLDERS or not others:  # the labels may be next door
        others = list(dict.fromkeys(others + list_label_files(images)))
        others += filter(is_class_list, files.walk(files.folder_of(root), recursive=False))
    layout = Layout(root, images, others, config)
    layout.listed = _read_split_lists(layout, problems)
    return layout


def _governing_yaml(images: list[str], others: list[str]) -> DataYaml | None:
    """The folder's `data.yaml`. One that lies deeper than some of the images describes only a part."""
    top = min((image.count(os.sep) for image in images), default=None)
    paths = [path for path in others if files.suffix_of(path) in (".yaml", ".yml")]
    paths = [path for path in paths if top is None or path.count(os.sep) <= top]
    usual = [path for path in paths if files.stem_of(path).lower() in _USUAL_YAML_STEMS]
    configs = []
    for path in usual or paths:
        try:
            configs.append(read_data_yaml(path))
        except FrcnnError:
            if usual or len(paths) == 1:
                raise
    found = sorted(filter(None, configs), key=lambda config: config.path.count(os.sep))
    if len(found) > 1 and found[0].path.count(os.sep) == found[1].path.count(os.sep):
        raise FrcnnError(f"{found[0].path} and {found[1].path} both describe a dataset; name the one to use")
    return found[0] if found else None


def _read_split_lists(layout: Layout, problems: list[Problem]) -> dict[str, list[str]]:
    """VOC's `ImageSets/Main/train.txt` and Darknet's `train.txt`: one image a line."""
    lists = {
        path: files.stem_of(path).lower()
        for path in layout.others
        if files.suffix_of(path) == ".txt" and files.stem_of(path).lower() in files.SPLIT_WORDS
        if _may_hold_lists(files.folder_of(path), layout) and not layout.index.has_stem_of(path)
    }
    named: dict[str, list[str]] = {}
    for path, word in lists.items():
        key = word if word == "trainval" else files.SPLIT_WORDS[word]
        named.setdefault(key, []).extend(read_image_list(path, layout.index, problems))
    # trainval is the other two together: it only adds what they leave out.
    taken = {image for key in ("train", "val") for image in named.get(key, [])}
    rest = [image for image in named.pop("trainval", []) if image not in taken]
    named.setdefault("val" if named.get("train") and not named.get("val") else "train", []).extend(rest)
    return {split: images for split, images in named.items() if images}


def _may_hold_lists(folder: str, layout: Layout) -> bool:
    """Not VOC's lists for other tasks, such as `ImageSets/Segmentation`, nor those of a set nested deep."""
    if files.name_of(files.folder_of(folder)).lower() == "imagesets":
        return files.name_of(folder).lower() == "main"
    return bool(layout.images) and folder.count(os.sep) < layout.images[0].count(os.sep)


def read_image_list(path: str, index: ImageIndex, problems: list[Problem]) -> list[str]:
    images = []
    for line in filter(str.strip, read_lines(path)):
        # Some lists go on after the image, with a flag or the label file.
        if image := index.find(line, path) or index.find(line.split()[0], path):
            images.append(image)
        else:
            problems.append(Problem(path, f"{line.strip()[:200]} was not found; left out"))
    return images
