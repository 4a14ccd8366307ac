"""What to do with a written batch, tool by tool."""

from pathlib import Path
from shlex import quote

from frcnn.datasets.formats import cvat, label_studio, labelme


def next_steps(to: str, folder: Path, data: str, model: str) -> list[str]:
    place = quote(str(folder))
    images = quote(str(folder / "images"))
    corrected = str(folder)
    if to == "label-studio":
        root = quote(str(folder.absolute()))
        steps = [
            "Start Label Studio so that it may show these images:\n"
            "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root} label-studio",
            f"Create a project, and paste {folder / label_studio.CONFIG} as its Labeling Setup code.",
            f"In Settings, Cloud Storage, add Local files at {folder.absolute() / 'images'}. Do not sync it.",
            f"Import {folder / label_studio.TASKS}. Correct and submit each task.",
            f"Export as JSON, and save that as {folder / 'export.json'}.",
        ]
        corrected = str(folder / "export.json")
    elif to in ("cvat", "coco"):
        labels, name = (cvat.ANNOTATIONS, "CVAT 1.1") if to == "cvat" else ("annotations", "COCO 1.0")
        classes = f"paste {folder / cvat.LABELS} into Labels, Raw" if to == "cvat" else "add your classes"
        steps = [
            f"In CVAT, create a task from the files in {folder / 'images'}, and {classes}.",
            f"Choose Upload annotations, {name}, with {folder / labels}. Correct the boxes.",
            f"Choose Export task dataset, {name}, and save that as {folder / 'export.zip'}.",
        ]
        corrected = str(folder / "export.zip")
    elif to == "labelme":
        command = f"labelme {images} --labels {quote(str(folder / labelme.CLASS_LIST))}"
        steps = [f"Correct the boxes of every image:\n{command}"]
    else:
        steps = [
            f"Open {place} in your labelling tool, such as labelImg, and correct the boxes of every image."
        ]
    return [*steps, f"Train on both:\nfrcnn train {quote(f'{data}+{corrected}')} --model {quote(model)}"]
