"""The language server's commands, requests and notifications."""

import http.client
import json
import subprocess

import pytest
from lsprotocol import converters
from pygls.exceptions import JsonRpcException

from tests.cli.running import COMMAND, ENVIRONMENT
from tests.lsp.editor import applied, until
from tests.surface.released import ERROR, FAULTY, FIXED, MODEL, assert_has

COMMANDS = [f"tensorsight.{name}" for name in ("trace", "retrace", "cancel", "clear", "model")]
SCRIPT = MODEL + "output = Net()(torch.ones(2, 4))\n"
POSITION = {"line": int, "character": int}
RANGE = {"start": POSITION, "end": POSITION}
RESULT = {
    "summary": str,
    "findings": 0,
    "announced": False,
    "status": "complete",
    "reason": None,
    "device": "cpu",
    "assumptions": list,
    "unchecked": list,
}
MODULE = {
    "name": str,
    "kind": str,
    "inputs": [str],
    "outputs": [str],
    "parameters": 15,
    "location": {"uri": str, "range": RANGE},
    "children": list,
}
as_json = converters.get_converter().unstructure


@pytest.mark.parametrize(("encoding", "flags"), [("utf-8", []), ("utf-16", ["--stdio"]), ("utf-32", [])])
def test_capabilities(encoding, flags):
    """In plain JSON, since pygls as a client cannot read the capability for notebooks."""
    wanted = {"general": {"positionEncodings": [encoding]}, "notebookDocument": {"synchronization": {}}}
    request = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": wanted}}
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, "serve", *flags], env=ENVIRONMENT, stdin=pipe, stdout=pipe) as server:
        server.stdin.write(f"Content-Length: {len(request)}\r\n\r\n{request}".encode())
        server.stdin.flush()
        length = int(http.client.parse_headers(server.stdout)["Content-Length"])
        offered = json.loads(server.stdout.read(length))["result"]["capabilities"]
    assert_has(offered, {"positionEncoding": encoding, "executeCommandProvider": {"commands": COMMANDS}})
    features = [f"{name}Provider" for name in ("hover", "inlayHint", "codeLens", "codeAction")]
    assert {*features, "textDocumentSync", "notebookDocumentSync"} - offered.keys() == set()


async def test_commands_and_the_status_notification(editor):
    await editor.start(options={"device": "cpu"})
    editor.save("a.py", SCRIPT)
    uri = editor.uri("a.py")
    assert_has(await editor.command_result("trace", {"uri": uri, "name": None}), {**RESULT, "call": None})
    model = {
        "title": "a.py",
        "stale": False,
        "modules": [{**MODULE, "children": [{**MODULE, "name": "head"}]}],
    }
    assert_has(await editor.command_result("model"), model)
    for target in ({"name": "Net"}, {"position": {"line": 6, "character": 0}}):
        assert_has(await editor.command_result("trace", {"uri": uri, **target}), {**RESULT, "call": str})
    assert_has(await editor.command_result("retrace"), {**RESULT, "call": str})
    assert await editor.command_result("cancel") == 0
    assert await editor.command_result("clear") is None
    assert await editor.command_result("model") is None
    done = {"state": "done", "target": "Net", "device": "cpu", "status": "complete", "findings": 0}
    states = [{"state": "running", "target": "a.py"}, {**done, "summary": str}, {"state": "idle"}]
    assert_has([status._asdict() for status in editor.statuses], states)


async def test_diagnostics_and_requests(editor):
    await editor.start()
    editor.save("a.py", FAULTY)
    related = {"location": {"uri": str, "range": RANGE}, "message": str}
    diagnostic = {"code": ERROR, "source": "tensorsight", "severity": 1, "message": str, "range": RANGE}
    assert_has(as_json(await editor.diagnostics("a.py")), [{**diagnostic, "relatedInformation": [related]}])
    for kind in ("quickfix", "source.fixAll.tensorsight"):
        action = (await editor.fixes("a.py", kind=kind))[0]
        assert (action.kind, applied(FAULTY, action.edit.document_changes[0].edits)) == (kind, FIXED)
    editor.save("b.py", SCRIPT)
    assert "[2, 3]" in (await editor.hover("b.py", 8, 0)).contents.value
    assert any("[2, 3]" in label for label in await editor.hints("b.py"))
    lens = {"command": "tensorsight.trace", "arguments": [{"uri": editor.uri("b.py"), "name": "Net"}]}
    assert_has(as_json(await editor.lenses("b.py")), [lens])


async def test_the_configuration_section(editor):
    editor.settings = {"severity": {ERROR: "warning"}, "interpreter": str(editor.folder / "absent")}
    await editor.start(options={"severity": {ERROR: "hint"}})
    editor.save("a.py", FAULTY)
    await until(lambda: [item.severity for item in editor.shown("a.py")] == [2])
    assert "absent" in (await editor.trace("a.py"))["reason"]


async def test_trace_on_save(editor):
    await editor.start(options={"trace-on-save": True, "python": str(editor.folder / "absent")})
    editor.save("a.py", FAULTY)
    await editor.trace("a.py")
    editor.save("a.py", FIXED)
    await until(lambda: [status.state for status in editor.statuses].count("done") == 2)


async def test_an_untrusted_workspace(editor):
    await editor.start(options={"trusted": False})
    editor.save("a.py", FAULTY)
    with pytest.raises(JsonRpcException, match="trust"):
        await editor.trace("a.py")
