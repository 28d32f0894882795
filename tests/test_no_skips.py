"""`--no-skips`, which makes a missing library fail `make test-libraries`."""

import os
import subprocess
import sys

from tests.cli.running import ROOT

SKIPS = """
import pytest
def test_imports(): pytest.importorskip("absent_library")
@pytest.mark.skipif(True, reason="needs ('timm',)")
def test_marked(): pass
def test_hardware(): pytest.skip("needs a GPU")
"""


def test_only_a_skip_for_hardware_is_left(tmp_path):
    (tmp_path / "test_each.py").write_text(SKIPS)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent_library')")
    options = ["-p", "tests.conftest", "--no-skips", "--continue-on-collection-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tmp_path],
        cwd=ROOT,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "1 failed, 1 skipped, 2 errors" in done.stdout, done.stdout
