"""What a program does between a raise and its end hides no fault, and what it recovers from is none."""

import textwrap

import pytest

from tests.worker.test_standins import completes, install, needs

FAULTY = """\
import logging, os, sys, traceback
model = nn.Sequential(nn.Linear(768, 64)).cuda()  # <- shape-mismatch
def train():
    return model(torch.randn(4, 784).cuda()).sum()
"""
HIDING = {
    "teardown": "try: train()\nexcept Exception:\n  model.cpu()\n  raise",
    "cast in finally": "try: train()\nfinally: model.half()",
    "exit": "try: train()\nexcept:\n  traceback.print_exc()\n  sys.exit(1)\nprint()",
    "exit with success": "try: train()\nexcept Exception as error:\n  print(error)\n  sys.exit()",
    "exit in a helper": "def die(): sys.exit('no')\ntry: train()\nexcept RuntimeError: die()",
    "hard exit": "try: train()\nexcept Exception: os._exit(1)",
    "wrapped": "try: train()\nexcept RuntimeError as error: raise ValueError('failed') from error",
    "wrapped with no cause": "try: train()\nexcept RuntimeError: raise ValueError('failed') from None",
    "wrapped twice": """
        def job():
            try: train()
            except RuntimeError: raise OSError("failed")
        try: job()
        except OSError: sys.exit(2)
        """,
    "failing finally": "try: loss = train()\nfinally: print(loss)",
    "failing teardown": "kept = []\ntry: kept += [train()]\nexcept Exception:\n  torch.stack(kept)\n  raise",
    "failing with": """
        class Timer:
            def __enter__(self): ...
            def __exit__(self, *error): print(loss)
        with Timer(): loss = train()
        """,
    "status from main": """
        def main():
            try: train()
            except Exception as error:
                print(error)
                model.cpu()
                return 1
        sys.exit(main())
        """,
    "only logged": "try: train()\nexcept Exception: logging.exception('failed')",
}


@pytest.mark.parametrize("way", HIDING)
def test_the_fault_is_found_at_its_cause(bench, way):
    bench.configure(device="simulated")
    report = bench.trace(FAULTY + textwrap.dedent(HIDING[way]), verify=way in ("teardown", "exit"))
    (finding,) = bench.expect(report.findings)
    assert report.trace.stopped_at.line == 9
    assert report.trace.evidence.failures[0].suspects
    assert "784" in bench.fixed(finding).splitlines()[6]


def test_a_layer_that_rejects_its_input_is_replayed_with_the_weights_that_it_had(bench):
    bench.configure(device="simulated")
    code = "rnn = nn.LSTM(8, 4).cuda()\ntry: rnn(torch.ones(5, 2, 6).cuda())\nfinally: "
    plain, moved = (bench.trace(code + end, verify=False).trace for end in ("pass", "rnn.cpu().double()"))
    assert moved.evidence.failures[0].suspects == plain.evidence.failures[0].suspects != ()


def test_an_error_that_a_library_wraps_stands_on_the_line_that_called_it(bench):
    library = """
        import torch
        def build(size):
            try: return torch.ones(size)
            except Exception as error: raise LookupError("cannot build") from error
        """
    bench.traced(
        install(bench, "builder.py", library) + "import builder\nbuilder.build(-1)  # <- torch-error"
    )


FAILS = "import sys, traceback\ndef fail(sign=-1): return torch.linalg.cholesky(sign * torch.eye(2))\n"


@pytest.mark.parametrize(
    "code",
    [
        "try: fail()\nexcept RuntimeError as error: print(error)",
        "try: fail()\nexcept RuntimeError: traceback.print_exc()",
        "try: fail()\nexcept RuntimeError: sys.exit(0)",
        "try: fail()\nexcept Exception: pass",
        "try: fail()\nexcept Exception:\n  traceback.print_exc()\n  fail(1)",
        "for n in (-1, 1):\n  try: fail(n)\n  except Exception: traceback.print_exc()",
    ],
)
def test_an_error_that_is_expected_or_recovered_from_is_no_fault(bench, code):
    completes(bench, FAILS + code)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("try: fail()\nexcept RuntimeError: {}['key']", "KeyError"),
        ("try: fail()\nexcept RuntimeError as error: assert 'dtype' in str(error)", "AssertionError"),
        ("import unittest\nwith unittest.TestCase().assertRaisesRegex(RuntimeError, '^$'): fail()", "match"),
        ("try: fail()\nexcept Exception: pass\nif True: sys.exit(3)\nprint()", "sys.exit(3)"),
        ("def other(): sys.exit(int(torch.ones(3).sum()))\ntry: fail()\nexcept: other()", "sys.exit(3)"),
        ("try: {}['vit']\nexcept KeyError: raise ValueError('unknown model')", "unknown model"),
        ("try: {}['vit']\nexcept KeyError: sys.exit('unknown model')", "unknown model"),
        ("try: {}['vit']\nexcept Exception: sys.exit(1)", "KeyError: 'vit'"),
        ("try: open('rows.csv')\nexcept Exception: traceback.print_exc()", "rows.csv"),
    ],
)
def test_the_reason_is_the_error_that_ended_the_program(bench, code, reason):
    report = bench.trace(FAILS + code)
    assert all(item.rule == "uncaught-error" and reason in item.message for item in report.findings)
    assert reason in report.reason


def test_a_fallback_that_fails_is_the_fault(bench):
    bench.traced(FAILS + "try: fail()\nexcept RuntimeError:\n  torch.ones(-1)  # <- torch-error")


def test_a_caught_error_is_not_replayed_and_not_kept(bench):
    code = """
        import gc, weakref
        calls = []
        class Counted(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                calls.append(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)
        def fail():
            global alive
            operand = torch.ones(2).as_subclass(Counted)
            alive = weakref.ref(operand)
            return operand.view(3)
        try: fail()
        except Exception: pass
        torch.ones(2)
        gc.collect()
        assert calls.count("view") == 1 and alive() is None, calls
        """
    completes(bench, code)


@needs("hydra")
def test_hydra(bench):
    code = """
        import hydra
        @hydra.main(version_base=None)
        def main(config):
            layer = nn.Linear(8, 2)  # <- shape-mismatch
            layer(torch.ones(4, config.features))
        main()
        """
    bench.expect(bench.trace(code, arguments=["+features=9"], verify=False).findings)
    assert "Key 'features' is not in struct" in bench.trace(code, verify=False).reason
