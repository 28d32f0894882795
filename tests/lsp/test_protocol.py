"""A server that runs for days keeps nothing of the messages that it has handled."""

import asyncio
import io

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from tensorsight.lsp.protocol import Protocol


async def test_handled_messages_are_forgotten():
    server, written, seen = LanguageServer("test", "1", protocol_cls=Protocol), io.BytesIO(), []
    protocol, document = server.protocol, {"uri": "file:///model.py"}
    protocol.set_writer(written)

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params):
        seen.append(params.text_document.text)

    @server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def refuse(params):
        raise JsonRpcInvalidParams("refused")

    def send(method, params, **rest):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **rest}
        protocol.handle_message(protocol.structure_message(message))

    send(types.INITIALIZE, {"capabilities": {}}, id=1)
    item = {**document, "languageId": "python", "version": 1, "text": "x = 1"}
    send(types.TEXT_DOCUMENT_DID_OPEN, {"textDocument": item})
    send(types.TEXT_DOCUMENT_CODE_LENS, {"textDocument": document}, id=2)
    send(types.WORKSPACE_EXECUTE_COMMAND, {"command": "missing"}, id=3)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    assert seen == ["x = 1"]
    assert b"refused" in written.getvalue()
    assert b"unknown command" in written.getvalue()
    assert (protocol._request_futures, protocol._result_types) == ({}, {})


def test_editor_that_has_quit_is_no_error():
    class ClosedPipe:
        tries = 0

        def write(self, data):
            self.tries += 1
            raise BrokenPipeError

    protocol, pipe = LanguageServer("test", "0", protocol_cls=Protocol).protocol, ClosedPipe()
    protocol.set_writer(pipe)
    protocol.notify("window/logMessage", {"type": 3, "message": "late"})
    assert pipe.tries == 1
