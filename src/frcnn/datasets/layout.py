"""Works out which files make up a dataset, and which images belong to which split."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from frcnn.datasets import files
from frcnn.datasets.data_yaml import DataYaml, list_images, list_label_files, read_data_yaml
from frcnn.datasets.formats.yolo import is_class_list
from frcnn.datasets.image_index import ImageIndex
from frcnn.datasets.problems import Fault, Problem
from frcnn.datasets.split_lists import read_image_list, read_split_lists
from frcnn.errors import FrcnnError
from frcnn.utils.own_output import is_own_dataset

_USUAL_YAML_STEMS = ("data", "dataset")


@dataclass
class Layout:
    root: str
    images: list[str]
    others: list[str]  # every other file that may hold labels or class names
    config: DataYaml | None = None
    listed: dict[str, list[str]] = field(default_factory=dict)  # splits, where a file spells them out
    partial: bool = False  # the user named one label file, so other images are to be expected
    borrowed: list[str] = field(default_factory=list)  # of earlier sets, for labels that came without images
    unlisted: list[str] = field(default_factory=list)  # images in the folder that its `data.yaml` leaves out

    @cached_property
    def index(self) -> ImageIndex:
        own = {files.stem_of(image) for image in self.images} if self.borrowed else set()
        borrowed = [image for image in self.borrowed if files.stem_of(image) not in own]
        return ImageIndex(self.images + borrowed, self.root, self.others)


def find_layout(path: str, problems: list[Problem], borrowed: list[str]) -> Layout:
    """`path` is a folder, a `data.yaml`, or one file of labels."""
    if os.path.isdir(path):
        return _from_folder(path, problems, borrowed)
    folder = files.folder_of(path)
    if files.suffix_of(path) in (".yaml", ".yml"):
        config = read_data_yaml(path)
        if config is None:
            raise FrcnnError(f"{path}: not a dataset's YAML file: it has neither `train:` nor `names:`")
        return (
            _from_yaml(config, problems, borrowed)
            if config.entries
            else _from_folder(folder, problems, borrowed, config)
        )
    if files.suffix_of(path) in (".data", ".txt"):
        return _from_folder(folder, problems, borrowed)
    root = files.folder_of(folder) if files.name_of(folder).lower() in files.LABEL_FOLDERS else folder
    return Layout(root, files.images_among(files.walk(root)), [path], partial=True, borrowed=borrowed)


def voc_set_layout(root: str, image_list: str, problems: list[Problem]) -> Layout:
    """The images of one list in a VOC year's folder, as the split that the list's name says."""
    everything = Layout(root, list(filter(files.is_image, files.walk(os.path.join(root, "JPEGImages")))), [])
    images = read_image_list(image_list, everything.index, problems)
    stems = set(map(files.stem_of, images))
    labels = [path for path in list_label_files(images) if files.stem_of(path) in stems]
    return Layout(
        root, images, labels, listed={files.named_split(files.stem_of(image_list)) or "train": images}
    )


def _from_yaml(config: DataYaml, problems: list[Problem], borrowed: list[str]) -> Layout:
    root = files.folder_of(config.path)
    if borrowed and not any(map(files.is_image, files.walk(root))) and any(_label_folders(root)):
        return Layout(root, [], files.walk(root), config, borrowed=borrowed)  # an export without its images
    listed = list_images(config, problems)
    images = list(dict.fromkeys(image for split in listed.values() for image in split))
    above_images = {files.folder_of(folder) for folder in set(map(files.folder_of, images))}
    folders = [root, *sorted(folder for folder in above_images if folder.startswith(root + os.sep))]
    class_lists = (
        path for own in folders for path in files.walk(own, recursive=False) if is_class_list(path)
    )
    return Layout(
        root, images, list(dict.fromkeys([*list_label_files(images), *class_lists])), config, listed
    )


def _label_folders(root: str) -> Iterator[str]:
    return (name for name in os.listdir(root) if name.lower() in files.LABEL_FOLDERS)


def _from_folder(
    root: str, problems: list[Problem], borrowed: list[str], config: DataYaml | None = None
) -> Layout:
    skipped: list[str] = []
    paths = files.walk(root, skipped=skipped)
    images = files.images_among(paths)
    others = [path for path in paths if not files.is_image(path)]
    for folder in filter(is_own_dataset, skipped):
        message = "frcnn wrote this set, so it is skipped; to use it too, join it with +"
        problems.append(Problem(Fault.SKIPPED_FOLDER, folder, message))
    config = config or _governing_yaml(images, others)
    if config and config.entries:
        layout = _from_yaml(config, problems, borrowed)
        layout.unlisted = sorted(set(images).difference(layout.images))
        return layout
    if files.name_of(root).lower() in files.IMAGE_FOLDERS or not others:  # the labels may be next door
        others = list(dict.fromkeys(others + list_label_files(images)))
    if config is None and not any(map(is_class_list, others)):
        config, class_lists = _names_from_above(root)
        others += class_lists
    # Where a set has images, a label without one is an orphan, and not for another set's image of that name.
    layout = Layout(root, images, others, config, borrowed=[] if images else borrowed)
    layout.listed = read_split_lists(others, layout.index, problems)
    return layout


def _names_from_above(root: str) -> tuple[DataYaml | None, list[str]]:
    """For one part of a YOLO set, such as `valid` or `valid/images`: the whole set's files of class names."""
    while files.name_of(root).lower() in {*files.IMAGE_FOLDERS, *files.SPLIT_WORDS}:
        root = files.folder_of(root)
        beside = list(files.walk(root, recursive=False))
        config = _governing_yaml([], beside)
        class_lists = list(filter(is_class_list, beside))
        if config or class_lists:
            return config, class_lists
    return None, []


def _governing_yaml(images: list[str], others: list[str]) -> DataYaml | None:
    """The folder's `data.yaml`."""
    paths = files.not_nested([p for p in others if files.suffix_of(p) in (".yaml", ".yml")], images)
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
