"""Run the console's JavaScript unit tests with `node --test`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

FILES = sorted(Path(__file__).parent.glob("*.test.mjs"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_the_unit_tests_pass(file):
    node = shutil.which("node") or pytest.skip("Node.js is not installed")
    # The console formats for its reader's locale and zone. A zone west of UTC shows date mistakes.
    environment = os.environ | {"LC_ALL": "en_US.UTF-8", "TZ": "America/Los_Angeles"}
    result = subprocess.run([node, "--test", file], env=environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
