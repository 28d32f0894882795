"""The real command line, run in one folder after another on one engine, whose worker stays warm."""

import importlib
import io
import sys
from contextlib import redirect_stderr, redirect_stdout

from tensorsight.cli.main import main
from tests.corpus.warm.pool import serve


def serve_command(arguments):
    command = importlib.import_module(f"tensorsight.cli.commands.{arguments[0]}")
    engine = command.Engine()
    shutdown, engine.shutdown = engine.shutdown, lambda: None

    def kept_engine(overrides, **_):
        engine.configure(overrides)
        engine.reports.clear()
        return engine

    def report():
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
            main(arguments)
        return output.getvalue()

    command.Engine = kept_engine
    try:
        serve(report)
    finally:
        shutdown()


if __name__ == "__main__":
    serve_command(sys.argv[1:])
