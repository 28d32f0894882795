"""Shares tests among pytest processes, and goes on past those that crash or hang until time is up."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

JOURNAL = Path(__file__).with_name("journal.py")
POLL_SECONDS = 0.2


class Shard:
    """Runs the tests with these ids, or with None only lists them all."""

    def __init__(self, ids, arguments, scratch):
        self.ids, self.last_news = ids, time.monotonic()
        folder = Path(tempfile.mkdtemp(dir=scratch))
        journal, selection, self._log = folder / "journal", folder / "selection", folder / "log"
        selection.write_text(json.dumps(ids), "utf-8")
        journal.touch()
        self._journal, self._offset = journal, 0
        options = ["--basetemp", folder / "tmp", *["--collect-only"] * (ids is None)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, JOURNAL, journal, selection, *options, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def news(self):
        """A line that is still being written is left for the next call."""
        lines = self._journal.read_bytes()[self._offset :].split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        if lines:
            self.last_news = time.monotonic()
        return {entry["id"]: entry for entry in map(json.loads, lines)}

    def end(self):
        """A worker has its own process group, and exits when its pipe closes."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def last_words(self):
        return self._log.read_text("utf-8", "replace")[-6000:]


class Run:
    """`results` holds each test's latest entry by id. `problems` are those of no single test."""

    def __init__(self, arguments, jobs, patience):
        self.results, self.problems = {}, []
        self._arguments, self._jobs, self.patience = arguments, jobs, patience
        self._shards = []

    def until(self, is_over, on_progress):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as self._scratch:
            try:
                self._start(None)
                while self._shards and not is_over():
                    time.sleep(POLL_SECONDS)
                    for shard in list(self._shards):
                        self._attend(shard)
                    on_progress()
            finally:
                for shard in list(self._shards):
                    self._retire(shard, "stopped", "the run was stopped")

    def _start(self, ids):
        self._shards.append(Shard(ids, self._arguments, self._scratch))

    def _attend(self, shard):
        self.results |= shard.news()
        if (status := shard.process.poll()) is not None:
            left = self._retire(shard, "crashed", f"pytest ended with status {status}")
        elif time.monotonic() - shard.last_news > self.patience:
            left = self._retire(shard, "hung", f"no news for {self.patience:g} s")
        else:
            return
        if shard.ids is None:
            if status != 0:
                self.problems.append(f"the tests could not all be collected:\n{shard.last_words()}")
            for first in range(min(self._jobs, len(left))):
                self._start(left[first :: self._jobs])
        elif left == shard.ids:
            self.problems.append(f"a process ran none of its tests:\n{shard.last_words()}")
        elif left:
            self._start(left)

    def _retire(self, shard, outcome, reason):
        """Gives the ids that it did not get to."""
        shard.end()
        self._shards.remove(shard)
        self.results |= shard.news()
        own = [self.results[name] for name in shard.ids or self.results]
        for result in own:
            if result["outcome"] == "running":
                seconds = round(time.monotonic() - shard.last_news, 3)
                result |= {"outcome": outcome, "seconds": seconds, "text": f"{reason}\n{shard.last_words()}"}
        return [result["id"] for result in own if result["outcome"] == "not run"]
