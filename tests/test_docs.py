"""The docs' programs run, their commands parse, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import QUICK, examples_in, write_image

from frcnn import Detector
from frcnn.cli import _parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("../README.md", "[["),
        ("python.md", "runs/mine/best.safetensors"),
        ("guides.md", "test-000.jpg {'"),
        ("labelling.md", "1. In CVAT"),
        ("extending.md", "(1, 32, 32, 40)"),
    ],
)
def test_the_python_examples_run(page, printed, trained, shapes, tmp_path, monkeypatch, capsys):
    """A training here is a step of fine-tuning. MLflow's example and the exports' have their own tests."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "my-data")
    shutil.copytree(shapes / "test/images", "photos")
    shutil.copy("photos/test-000.jpg", "photo.jpg")
    write_image(Path("photos/new.jpg"))
    if page != "python.md":
        shutil.copytree(trained.folder, "runs/mine")
    train = Detector.train

    def train_briefly(self, data, **options):
        self.__init__(trained.model, "cpu")
        return train(self, data, **options | {"imgsz": QUICK["imgsz"], "time": 0.01})

    monkeypatch.setattr(Detector, "train", train_briefly)
    for code in examples_in(page):
        if "mlflow" not in code:
            exec(code, {})
    assert printed in capsys.readouterr().out


def test_every_command_in_a_shell_block_parses():
    blocks = [
        block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)
    ]
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^ *frcnn .*", "".join(blocks), re.M)
    ]
    assert len(commands) > 15
    assert [_parse(words[1:]).command for words in commands] == [words[1] for words in commands]


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            if not path.exists() or (heading and heading not in headings_of(path)):
                broken.append((page.name, target, heading))
    assert broken == []


def headings_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
