import pytest

from tests.cli.running import tensorsight
from tests.lsp.conftest import editor  # noqa: F401
from tests.surface.released import FAULTY


@pytest.fixture
def run(tmp_path):
    """Runs the command in a project whose main.py has one error, and holds it to an exit status."""
    (tmp_path / "main.py").write_text(FAULTY)

    def run(*arguments, status):
        done = tensorsight(*arguments, cwd=tmp_path)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    return run
