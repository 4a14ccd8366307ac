"""Loads `frcnn serve` on loopback, checks every answer, and compares its rate with `predict`'s. For Linux.

    python benchmarks/serving.py MODEL IMAGES [--clients 32] [--seconds 60]

A tenth of the clients send text, cut-off images, 60 MB bodies and headers of 400 megapixels in turn, each ten
times a second at most.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np

from frcnn import Detector

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("images")
parser.add_argument("--clients", type=int, default=32)
parser.add_argument("--seconds", type=int, default=60)
args = parser.parse_args()

detector = Detector(args.model)
expected = detector.predict(args.images)[:64]
start = time.perf_counter()
detector.predict([found.image for found in expected] * 2)
own_rate = 2 * len(expected) / (time.perf_counter() - start)
good = [(Path(found.image).read_bytes(), found) for found in expected]
bad = [(b"text", 400), (good[0][0][:2000], 400), (bytes(60_000_000), 413), (b"P6 20000 20000 255\n", 413)]


def is_right(answer, found):
    """A batch may round differently, and so reorder near ties."""
    boxes = np.array([entry["box"] for entry in answer["detections"]]).reshape(-1, 4)
    close = abs(boxes[:, None] - found.boxes).max(2) < 2
    return abs(len(boxes) - len(found)) <= 1 and close.any(0).sum() >= len(found) - 1


def client(number):
    outcomes = Counter()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    for turn in count(7 * number):
        if time.perf_counter() > end:
            break
        is_bad = number % 10 == 9
        content, wanted = bad[turn % len(bad)] if is_bad else good[turn % len(good)]
        connection.request("POST", "/predict", content)
        response = connection.getresponse()
        answer = json.loads(response.read())
        right = response.status == wanted if is_bad else response.status == 200 and is_right(answer, wanted)
        outcomes[f"{response.status} {'right' if right else 'WRONG'}"] += 1
        time.sleep(0.1 * is_bad)
    return outcomes


command = [sys.executable, "-m", "frcnn", "serve", args.model, "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        port = int(re.search(r":(\d+) ", server.stderr.readline())[1])
        start = time.perf_counter()
        end = start + args.seconds
        memory = []
        with ThreadPoolExecutor(args.clients) as pool:
            results = pool.map(client, range(args.clients))
            for _ in range(6):
                time.sleep(args.seconds / 6)
                status = Path(f"/proc/{server.pid}/status").read_text()
                memory.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1024)
            outcomes = sum(results, Counter())
        rate = outcomes["200 right"] / (time.perf_counter() - start)
    finally:
        server.terminate()
print(f"answers: {dict(outcomes)}")
print(f"{rate:.1f} images/s, {rate / own_rate:.0%} of predict's {own_rate:.1f}")
print(f"MB at each sixth of the time: {memory}")
