import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def stack():
    return np.random.default_rng(1).integers(0, 5000, (12, 20, 24), dtype=np.uint16)


@pytest.fixture
def sample():
    return ROOT / "testdata/sample.tif"


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments in the test's folder, and returns what it prints."""

    def run(*arguments, status=0):
        words = [sys.executable, *(textwrap.dedent(os.fspath(it)) for it in arguments)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done.stdout + (done.stderr if status else "")

    return run
