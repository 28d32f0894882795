"""Moves the bench to the device that `make gpu-check` names."""

import os
from importlib.util import find_spec

import pytest

# It takes the place of `auto` and `simulated` in the bench's settings.
DEVICE = os.environ.get("TENSORSIGHT_TEST_DEVICE")
# Starts of the names of tests that cannot pass with torch alone.
NEED_NUMPY = (
    "test_a_fault_in_cuda_tensors_is_found_and_fixed[float64]",
    "test_a_fix_is_verified_with_hollow_tensors",
    "test_a_loop_inside_a_library_is_shortened",
    "test_a_model_within_the_budget_keeps_its_values",
    "test_a_program_that_can_do_without_a_launcher_sees_none",
    "test_a_tensor_that_is_only_sized_by_the_last_batch_is_judged",
    "test_missing_data_is_named_with_a_way_on",
    "test_only_a_stand_ins_shapes_are_judged",
    "test_the_cause_is_named_and_the_facts_are_kept[growing memory]",
)


def move_to_device(bench, test, monkeypatch):
    """Also notes the device that each trace reports, as proof of where the test ran."""
    if test.name.startswith(NEED_NUMPY) and not find_spec("numpy"):
        pytest.skip("needs NumPy")
    configure, trace = bench.configure, bench.engine.trace
    needs_simulation = test.path.name == "test_simulation.py" or test.get_closest_marker("simulation")
    replaced = ("auto",) if needs_simulation else ("auto", "simulated")

    def configure_on_device(device="auto", **settings):
        configure(device=DEVICE if device in replaced else device, **settings)

    def noted_trace(*arguments, **options):
        report = trace(*arguments, **options)
        if report.trace.status != "failed":
            test.user_properties.append(("traced_on", report.trace.device))
        return report

    bench.configure = configure_on_device
    monkeypatch.setattr(bench.engine, "trace", noted_trace)
