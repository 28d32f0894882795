"""After any edits, the server's text is the client's. The client here shares no code with the server."""

import io
import json
import re

import pytest

from tensorsight.lsp.server import FEATURES
from tensorsight.lsp.session import Session
from tests.reliability.support import seeded

PIECES = (
    "x",
    " = 1",
    "é",
    "中",
    "😀",
    "e\u0301",
    "\f",
    "\v",
    "\x85",
    "\u2028",
    "\ufeff",
    "\t",
    "\n",
    "\r",
    "\r\n",
)
ENCODINGS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
VERSIONS = 600


class Client:
    def __init__(self, encoding, purpose):
        self.random, self.encoding = seeded(purpose, encoding), encoding
        self.sent = io.BytesIO()
        self.session = Session(on_change=lambda _: None)
        for feature in FEATURES:
            feature.register(self.session)
        self.session.protocol.set_writer(self.sent)
        self.send("initialize", {"capabilities": {"general": {"positionEncodings": [encoding]}}}, id=1)

    def send(self, method, params, **more):
        protocol, message = self.session.protocol, {"jsonrpc": "2.0", "method": method, "params": params}
        protocol.handle_message(
            json.loads(json.dumps(message | more), object_hook=protocol.structure_message)
        )
        assert b"showMessage" not in self.sent.getvalue()

    def text(self):
        return "".join(self.random.choices(PIECES, k=self.random.choice((0, 1, 1, 2, 5, 12))))

    def item(self, uri, text):
        return {"uri": uri, "languageId": "python", "version": 0, "text": text}

    def position(self, text, offset):
        (codec, size), lines = ENCODINGS[self.encoding], re.split("\r\n|\r|\n", text[:offset])
        # The protocol reads a position past the end of a line as that end.
        beyond = self.random.choice((0, 0, 7)) if text[offset : offset + 1] in "\r\n" else 0
        return {"line": len(lines) - 1, "character": len(lines[-1].encode(codec)) // size + beyond}

    def edit(self, text):
        """The text after a few changes, and those changes."""
        changes = []
        for _ in range(self.random.randint(1, 3)):
            new = self.text()
            if self.random.random() < 0.05:
                text = new
                changes.append({"text": new})
                continue
            offsets = [at for at in range(len(text) + 1) if not (at and text[at - 1 : at + 1] == "\r\n")]
            first = self.random.randrange(len(offsets))
            start, end = offsets[first], self.random.choice(offsets[first : first + 8])
            where = {"start": self.position(text, start), "end": self.position(text, end)}
            changes.append({"range": where, "text": new})
            text = text[:start] + new + text[end:]
        return text, changes


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_file(tmp_path, encoding):
    client, path = Client(encoding, "file"), tmp_path / "a.py"
    text = client.text()
    client.send("textDocument/didOpen", {"textDocument": client.item(path.as_uri(), text)})
    for version in range(1, VERSIONS):
        text, changes = client.edit(text)
        document = {"uri": path.as_uri(), "version": version}
        client.send("textDocument/didChange", {"textDocument": document, "contentChanges": changes})
        assert client.session.engine.source(str(path)).text == text


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_notebook(tmp_path, encoding):
    client, path = Client(encoding, "notebook"), tmp_path / "n.ipynb"
    choose, cells, texts = client.random, [], {}
    notebook = {"uri": path.as_uri(), "notebookType": "jupyter-notebook", "version": 0, "cells": []}
    client.send("notebookDocument/didOpen", {"notebookDocument": notebook, "cellTextDocuments": []})

    def splice(version):
        """Cells are added, deleted and moved."""
        start = choose.randint(0, len(cells))
        old = cells[start : start + choose.randint(0, 3)]
        added = [
            {"kind": choose.choice((1, 2, 2)), "document": f"vscode-notebook-cell:/n.ipynb#{version}%3D{at}"}
            for at in range(choose.randint(0, 2))
        ]
        new = choose.sample([*old, *added], choose.randint(len(added), len(old) + len(added)))
        cells[start : start + len(old)] = new
        opened = {cell["document"]: client.text() for cell in new if cell in added}
        texts.update(opened)
        return {
            "array": {"start": start, "deleteCount": len(old), "cells": new},
            "didOpen": [client.item(uri, text) for uri, text in opened.items()],
            "didClose": [{"uri": cell["document"]} for cell in old if cell not in new],
        }

    for version in range(1, VERSIONS):
        change = {"structure": splice(version)} if choose.random() < 0.3 else {}
        change["textContent"] = []
        for cell in choose.sample(cells, min(len(cells), 2)):
            uri = cell["document"]
            texts[uri], changes = client.edit(texts[uri])
            change["textContent"].append({"document": {"uri": uri, "version": version}, "changes": changes})
        document = {"uri": path.as_uri(), "version": version}
        client.send("notebookDocument/didChange", {"notebookDocument": document, "change": {"cells": change}})
        code = [(at, texts[cell["document"]]) for at, cell in enumerate(cells, start=1) if cell["kind"] == 2]
        assert client.session.engine.source(str(path)).cell_texts() == code
