"""Hugging Face `datasets` finds the user's cache, and maps only a sample of what is not in it."""

import subprocess

import pytest

from tests.worker.test_standins import needs

pytestmark = needs("datasets")

CACHED = """\
import os, sys
import datasets
from helpers import shift

SCALE = 2
def ran(row):
    assert "tensorsight" not in sys.modules, "not found in the cache"
    return row["x"]
class Stage:
    def __call__(self, row):
        return {"z": sum(ran(row) for _ in range(SCALE))}
def main(offset):
    def prepare(batch):
        return {"y": [shift(ran({"x": x})) * SCALE + offset for x in batch["x"]]}
    rows = datasets.load_dataset("json", data_files="rows.jsonl", cache_dir="cache")["train"]
    rows = rows.map(prepare, batched=True, num_proc=2).map(Stage())
    rows = rows.filter(lambda row: ran(row) > 0)
    if sys.version_info >= (3, 11):
        rows = rows.map(lambda row: {"up": ran(row) + 1}).map(lambda row: {"down": ran(row) - 1})
        assert rows[0] == {"x": 1, "y": 7, "z": 2, "up": 2, "down": 0}
main(3)
"""


def test_the_cache_of_a_plain_run_is_used(bench):
    bench.write("def shift(x): return x + 1", "helpers.py", prelude="")
    bench.write("".join(f'{{"x": {x}}}\n' for x in range(4)), "rows.jsonl", prelude="")
    path = bench.write(CACHED, prelude="")
    subprocess.run([bench.python, "-B", path], check=True, capture_output=True)
    assert bench.engine.trace(path).reason is None
    bench.write(CACHED.replace("SCALE = 2", "SCALE = 3"), prelude="")
    assert "not found in the cache" in bench.engine.trace(path).reason


def test_a_fault_in_a_function_for_other_processes_is_found(bench):
    code = """
        import datasets
        def prepare(row, rank):
            return {"y": torch.linalg.cholesky(-torch.eye(rank + 1))}  # <- torch-error
        datasets.Dataset.from_dict({"x": [1, 2]}).map(prepare, with_rank=True, num_proc=2)
        """
    bench.traced(code)


# The clock moves only as rows are mapped: 10 ms for each, so that the whole would take over 15 minutes.
SLOW = """\
import datasets, time
calls, now = [], time.process_time()
time.process_time = lambda: now + 0.01 * len(calls)
def slowly(*rows):
    calls.extend(rows)
    return {}
x = np.arange(100_000)
rows = datasets.Dataset.from_dict({"x": x, "label": x // 25_000, "rare": x == 77_777})
"""


def test_a_slow_map_runs_on_a_sample_and_keeps_its_length(bench):
    code = """
mapped = rows.map(lambda row, at: slowly(row) | {"at": at}, with_indices=True)
assert len(mapped) == 100_000 and len(calls) < 100
assert set(mapped.unique("label")) == {0, 1, 2, 3} and mapped[:99]["at"] == mapped[:99]["x"]
assert len(mapped.train_test_split(test_size=60_000, seed=0)["test"]) == 60_000

def halve(batch, at, rank):
    assert batch["x"] == at and rank in ranks
    return slowly(*at) | {"half": at[::2]}
options = dict(batched=True, with_indices=True, with_rank=True, remove_columns=rows.column_names)
ranks = (0, 1)
assert len(rows.map(halve, batch_size=100, num_proc=2, **options)) == 50_000
ranks = (None,)
assert len(rows.map(halve, batch_size=300, drop_last_batch=True, **options)) == 49_950

kept = rows.filter(lambda row: slowly(row) or row["x"] % 2 == 0)
assert 25_000 < len(kept) < 75_000 and all(x % 2 == 0 for x in kept[::101]["x"])

for _ in range(2):
    assert len(rows.map(lambda row: slowly(row) | {"y": 1}, cache_file_name="./y.arrow")) == 100_000
assert len(calls) < 10_000

# Nothing is skipped where the whole is quick, or while there is nothing to repeat.
assert rows.map(lambda batch: batch, batched=True).unique('x') == list(x)
assert rows.filter(lambda batch: slowly(*batch["x"]) or batch["rare"], batched=True)[:]["x"] == [77_777]
calls.clear()
rows.map(lambda batch: calls.extend(batch["x"]), batched=True)
assert len(calls) == 100_000
"""
    report = bench.trace(SLOW + code)
    assert report.reason is None
    assert "at main.py:15 is in no cache" in report.trace.assumptions[0]
    assert "the rows that `map` and `filter` skipped" in dict(report.trace.unchecked)


@pytest.mark.parametrize(
    ("code", "is_finding"),
    [
        ("F.cross_entropy(torch.ones(1, len(seen)), torch.tensor([99_999]))", False),
        ("F.cross_entropy(torch.ones(1, 100_000), torch.tensor([0]), torch.ones(len(seen)))", False),
        ("y = nn.Linear(5, 1)(torch.ones(len(mapped[0])))", True),
    ],
)
def test_what_the_whole_data_would_pass_is_no_finding(bench, code, is_finding):
    start = "mapped = rows.map(lambda row: slowly(row) | {'y': 1})\nseen = mapped.unique('x')\n"
    report = bench.trace(SLOW + start + code, verify=False)
    assert any(item.severity == "error" for item in report.findings) == is_finding
    assert ("may come from" in report.reason) != is_finding


def test_a_data_set_that_only_the_hub_has_is_missing_data(bench):
    code = """
        import os
        os.environ.update(HF_HUB_OFFLINE="0", HF_DATASETS_OFFLINE="0", HF_HOME="cache")
        os.environ["HF_ENDPOINT"] = "https://hub.invalid"
        import datasets
        datasets.load_dataset("nobody/rows")
        """
    report = bench.trace(code)
    assert "nobody/rows" in report.reason and "Without the data" in report.reason
    assert not any("refused" in item for item in report.trace.assumptions)
