"""Checks and measures frcnn on a GPU within ten minutes, and prints the table of docs/benchmarks.md.

    python benchmarks/gpu.py DATA

DATA is a dataset of a few hundred images with train and val splits. The most important work comes first: the
CUDA tests, the eager timings, `base` on DATA, and the compiled timings. What fails or does not fit in the
time is marked so, and the status is then 1. Each job's messages are kept in a file.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import monotonic

import psutil

from frcnn.config import seconds
from frcnn.datasets.discovery import load_dataset
from frcnn.utils.outputs import output_folder

ROOT = Path(__file__).resolve().parents[1]
SIDES = ("torchvision", "frcnn")
TARGETS = {"16x512x512": "4x", "8x1344x800": "3x", "512x512": "5x"}
MISSING = "Not measured"


class Jobs:
    """Runs programs until a common deadline."""

    def __init__(self, budget, folder):
        self.budget = budget
        self.deadline = monotonic() + budget
        self.folder = folder
        self.faults = []

    def run(self, name, *words, share=1.0, matters=True):
        """The last line of output of `python WORDS`, or None. It may take `share` of the whole time."""
        limit = min(self.deadline - monotonic(), share * self.budget)
        log = self.folder / f"{name}.log"
        output, fault = self._run(words, log, limit) if limit > 0 else (None, "there was no time for it")
        if fault and matters:
            self.faults.append(f"{name}: {fault}")
        print(f"{name}: {fault or 'done'}", file=sys.stderr, flush=True)
        return None if fault else output.strip().rpartition("\n")[2]

    def _run(self, words, log, limit):
        with log.open("w") as messages:
            process = psutil.Popen(
                [sys.executable, *map(str, words)], stdout=subprocess.PIPE, stderr=messages
            )
            try:
                output = process.communicate(timeout=limit)[0].decode()
            except subprocess.TimeoutExpired:
                for own in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        own.kill()
                return None, "it ran out of time"
            messages.write(output)
        if process.returncode:
            return output, f"it failed; see {log}"
        # The figure would be true, but not of the path that it is filed under.
        if any(sign in log.read_text() for sign in ("eagerly", "Could not capture", "Triton cannot run")):
            self.faults.append(f"{log.stem}: a fast path was dropped; see {log}")
        return output, None


def measure(jobs, args, work, side, variant, **options):
    weights = "pretrained" if args.pretrained else "random"
    words = (ROOT / "benchmarks/speed/versus.py", args.data, args.device, weights, work, side, variant)
    name = options.pop("name", f"{work}-{side}-{variant}")
    line = jobs.run(name, *words, **options)
    return line and json.loads(line)


def score_base(jobs, args):
    split = "test" if "test" in load_dataset(args.data).labelled() else "val"
    time = f"{jobs.budget / 6:.0f}s"
    options = ["--device", args.device, "--json"]
    training = ["--model", "base", "--time", time, "--out", jobs.folder / "base"]
    if args.backbone_weights:
        training += ["--backbone-weights", args.backbone_weights]
    elif not args.pretrained:
        training.append("--no-pretrained")
    run = jobs.run("base", "-m", "frcnn", "train", args.data, *training, *options, share=0.25)
    scored = run and jobs.run(
        "val", "-m", "frcnn", "val", jobs.folder / "base", args.data, "--split", split, *options
    )
    title = f"`base` on `{Path(args.data).name}`, `--time {time}`"
    if not scored:
        return [title, "", MISSING, "", ""]
    scores = json.loads(scored)
    figure = f"{split} AP {scores['AP']:.3f}, AP50 {scores['AP50']:.3f}, {json.loads(run)['epochs']:g} epochs"
    return [title, "", figure, "", ""]


def speed_row(work, results):
    """Each side's faster variant counts."""
    *batch, width, height = map(int, work.split("x"))
    title = f"Training, batch {batch[0]} at {width}x{height}" if batch else f"One {width}x{height} image"
    cells = []
    times = []
    for side in SIDES:
        variants = {name: result for name, result in results[work, side].items() if result}
        if not variants:
            cells.append(MISSING)
            continue
        name = min(variants, key=lambda name: variants[name]["seconds"])
        time = variants[name]["seconds"]
        notes = [name if len(variants) == 2 else f"only {name} was measured"]
        if variants[name]["gigabytes"]:
            notes.append(f"{variants[name]['gigabytes']:.1f} GB")
        figure = f"{batch[0] / time:.1f} images/s" if batch else f"{1000 * time:.1f} ms"
        cells.append(f"{figure} ({', '.join(notes)})")
        times.append(time)
    ratio = f"{times[0] / times[1]:.1f}x" if len(times) == 2 else ""
    return [title, *cells, ratio, TARGETS.get(work, "")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--time", default="10m", help="for all of it (default: 10m)")
    parser.add_argument("--work", nargs="+", default=list(TARGETS), help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--out", type=Path, help="for the logs and the run (default: under runs/)")
    parser.add_argument("--backbone-weights", metavar="FILE", help="for `base`, also with --no-pretrained")
    parser.add_argument("--no-pretrained", dest="pretrained", action="store_false", help="download nothing")
    args = parser.parse_args()
    jobs = Jobs(seconds(args.time), output_folder(args.out, "gpu"))

    tests = jobs.run("tests", "-m", "pytest", ROOT / "tests", "-q", "-m", "cuda", share=0.25)
    cases = [(work, side) for work in args.work for side in SIDES]
    results = {case: {"eager": measure(jobs, args, *case, "eager", share=0.1)} for case in cases}
    base = score_base(jobs, args)
    # Compiling needs processor cores, not the GPU. Side by side, untimed jobs fill torch's cache sooner.
    with ThreadPoolExecutor(max(1, psutil.cpu_count() // 2)) as pool:
        for case in cases:
            name = f"compiling-{'-'.join(case)}"
            pool.submit(measure, jobs, args, *case, "compiled", name=name, share=0.25, matters=False)
    for case in cases:
        results[case]["compiled"] = measure(jobs, args, *case, "compiled")

    machines = {result["machine"] for own in results.values() for result in own.values() if result}
    print(f"{', '.join(machines)}. CUDA tests: {tests or 'FAILED'}.\n")
    rows = [
        ["Work", *SIDES, "Ratio", "Target"],
        ["---"] * 5,
        *(speed_row(w, results) for w in args.work),
        base,
    ]
    for row in rows:
        print(f"| {' | '.join(row)} |")
    for fault in jobs.faults:
        print(f"\n{fault}", end="")
    print()
    return bool(jobs.faults)


if __name__ == "__main__":
    sys.exit(main())
