"""The command line with the tests' presets and without the report, for torchrun to start."""

import sys

import pytest
from helpers import without_report

from frcnn.cli import main

if __name__ == "__main__":
    without_report(pytest.MonkeyPatch())
    sys.exit(main())
