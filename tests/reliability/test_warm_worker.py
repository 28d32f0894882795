"""The warm worker is replaced when what it has loaded, or its folder, is no longer there."""

import subprocess
import sys

from tensorsight.core.files import remove_tree
from tensorsight.core.trace import TraceRequest
from tensorsight.tracing.client import WorkerClient


def test_an_install_and_a_deleted_folder_are_noticed(temporary, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "torch.pth").write_text("\n".join(entry for entry in sys.path if entry.endswith("-packages")))
    (project := tmp_path / "project").mkdir()
    (project / "main.py").write_text("import sys, torch\ntorch.ones(getattr(sys, 'installed', 1))")
    request, client = (
        TraceRequest(str(project / "main.py"), str(project), str(project)),
        WorkerClient(str(tmp_path / "env/bin/python")),
    )

    def shapes():
        return [value.facts.shape for value in client.trace(request).evidence.values]

    try:
        assert shapes() == [(1,)]
        # Only a Python that starts anew reads this.
        (packages / "new.pth").write_text("import sys; sys.installed = 2\n")
        assert shapes() == [(2,)]
        remove_tree(*temporary.glob("tensorsight-*"))
        assert shapes() == [(2,)]
    finally:
        client.shut_down()
    assert not list(temporary.iterdir())
