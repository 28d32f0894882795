"""An editor has the trace's findings while the data is swept, and keeps them if it cancels."""

import asyncio

import pytest
from pygls.exceptions import JsonRpcRequestCancelled

from tests.lsp.editor import until
from tests.worker.sweeps import ENDLESS_SWEEP


async def test_a_sweep_shows_progress_and_can_be_cancelled(editor):
    (editor.folder / "a.py").write_text(ENDLESS_SWEEP)
    await editor.start(options={"device": "cpu", "sweep-time": 600})
    editor.write("a.py")
    tracing = asyncio.ensure_future(editor.trace("a.py"))
    await until(
        lambda: any("sweeping the data" in sent.value.get("message", "") for sent in editor.progress_reports)
    )
    assert await editor.command_result("cancel") == 1
    with pytest.raises(JsonRpcRequestCancelled):
        await tracing
    assert "traced on the CPU: 1 finding" in (await editor.lenses("a.py"))[0].title
