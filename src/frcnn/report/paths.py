"""Paths as a report shows them. It may be shared, so none is absolute."""

import os
import re
import shlex
from pathlib import Path

from frcnn.datasets.dataset import Dataset

_QUOTED_OR_BARE = re.compile(r"""(?<=['"])(?:/|[A-Za-z]:[\\/])[^'"]*(?=['"])|(?<![^\s=])/[^\s'"]+""")


def shown(path: str | Path) -> str:
    """From the working folder or from `~`, so that a command with it still runs. Else only its name."""
    whole = Path(os.path.abspath(path))
    here = Path.cwd()
    if whole.is_relative_to(here) and here.parent != here:
        return whole.relative_to(here).as_posix()
    if whole.is_relative_to(Path.home()):
        return f"~/{whole.relative_to(Path.home()).as_posix()}"
    return Path(os.path.relpath(whole)).as_posix() if whole.parts[:2] == here.parts[:2] else whole.name


def shown_data(data: str) -> str:
    return "+".join(
        shown(part) if os.path.isabs(part) else part for part in re.split(r"\+(?=/|\w:[\\/])", data)
    )


def in_command(command: str) -> str:
    return _QUOTED_OR_BARE.sub(lambda found: shown_data(found[0]), command)


def command_line(*words: object) -> str:
    return shlex.join(["frcnn", *map(str, words)])


def within_dataset(image: str, dataset: Dataset) -> str:
    """In a joined set, with its own set's folder in front."""
    for root in sorted(dataset.roots, key=len, reverse=True):
        if Path(image).is_relative_to(root):
            base = Path(root).parent if len(dataset.roots) > 1 else root
            return Path(image).relative_to(base).as_posix()
    return "/".join(Path(image).parts[-2:]).lstrip("/")
