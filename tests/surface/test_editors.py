"""The names that users put in key bindings and settings files. tests/editors runs them in the editors."""

import json
import subprocess

from tests.cli.running import PATIENCE_SECONDS, ROOT
from tests.editors.test_neovim import neovim  # noqa: F401
from tests.surface.released import assert_has

VSCODE_COMMANDS = (
    *("traceAtCursor", "traceFile", "traceAgain", "cancelTrace", "clearTraces"),
    *("showOutput", "showModel", "selectInterpreter", "restart"),
)
VSCODE_SETTINGS = {
    "string": ("python", "device", "gpu"),
    "number": ("gpu-memory-limit", "timeout", "memory-limit"),
    "boolean": ("allow-network", "trace-on-save"),
    "array": ("select", "ignore", "exclude"),
    "object": ("severity",),
}
NEOVIM = """
vim.opt.runtimepath:append(arg[1])
local plugin = require("tensorsight")
plugin.setup({ settings = { tensorsight = { timeout = 5 } } })
local seen = { events = {}, functions = vim.tbl_keys(plugin), statusline = plugin.statusline() }
seen.commands = vim.fn.getcompletion("Tensorsight ", "cmdline")
local config = vim.lsp.config.tensorsight
seen.settings = config.settings
vim.api.nvim_create_autocmd("User", {
  pattern = "TensorsightStatus",
  callback = function(event) table.insert(seen.events, event.data) end,
})
config.handlers["tensorsight/status"](nil, { state = "idle" }, { client_id = 1 })
io.stdout:write(vim.json.encode(seen))
"""


def test_vscode():
    settings = {
        f"tensorsight.{key}": {"type": kind} for kind, keys in VSCODE_SETTINGS.items() for key in keys
    }
    settings["tensorsight.device"]["enum"] = ["auto", "cuda", "simulated", "cpu"]
    contributes = {
        "commands": [{"command": f"tensorsight.{name}"} for name in VSCODE_COMMANDS],
        "configuration": {"properties": settings},
        "views": {"tensorsight": [{"id": "tensorsight.modelView"}]},
    }
    manifest = json.loads((ROOT / "editors/vscode/package.json").read_text("utf-8"))
    assert_has(manifest, {"publisher": "tensorsight", "name": "tensorsight", "contributes": contributes})


def test_neovim(neovim, tmp_path, monkeypatch):  # noqa: F811
    for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    (tmp_path / "names.lua").write_text(NEOVIM)
    command = [neovim, "--clean", "--headless", "-l", tmp_path / "names.lua", ROOT / "editors/neovim"]
    expected = {
        "commands": ["trace", "retrace", "cancel", "clear", "model", "log", "install"],
        "functions": ["setup", "trace", "status", "statusline"],
        "settings": {"tensorsight": {"timeout": 5}},
        "events": [{"state": "idle"}],
        "statusline": "",
    }
    assert_has(json.loads(subprocess.check_output(command, timeout=PATIENCE_SECONDS)), expected)


def test_neovims_switches_are_still_read():
    code = "".join(path.read_text("utf-8") for path in (ROOT / "editors/neovim").rglob("*.lua"))
    assert "vim.g.tensorsight_inlay_hints" in code and "vim.g.tensorsight_code_lenses" in code
