"""The results file of a GPU check, and its verdict."""

import json
from collections import Counter

# A run on a GPU passes only if one of each has passed there.
PROOFS = ("test_gpu.py::test_one_trace_after_another_runs_on_the_gpu", "test_parity.py::test_real_cuda[")
FINE = ("passed", "skipped")


def report(device, machine, results, problems):
    outcomes = Counter(result["outcome"] for result in results)
    traces = Counter(kind for result in results for kind in result.get("traced_on", ()))
    passed = [result["id"] for result in results if result["outcome"] == "passed"]
    missing = [proof for proof in PROOFS if not any(proof in name for name in passed)]
    proven = device == "cuda" and not missing and traces["cuda"] > 0
    problems = list(problems)
    if device == "cuda" and not proven:
        problems.append(
            f"no proof that the GPU was used: {traces['cuda']} traces on it; not passed: {missing}"
        )
    if not passed:
        problems.append("no test passed")
    names = ", ".join(gpu["name"] for gpu in machine["gpus"])
    real = f"real CUDA ({names})" + ("" if proven else ", asked for but not proven")
    return {
        "device": real if device == "cuda" else "simulated CUDA: this is not a GPU result",
        "real_gpu_proven": proven,
        "passed": not problems and outcomes.keys() <= set(FINE),
        "problems": problems,
        "outcomes": dict(outcomes),
        "traces_by_device": dict(traces),
        "machine": machine,
        "tests": list(results),
    }


def save(document, path):
    """In one step, so that a kill leaves the last whole file."""
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps(document, indent=1) + "\n", "utf-8")
    draft.replace(path)


def summary(document):
    bad = [test for test in document["tests"] if test["outcome"] not in (*FINE, "not run")]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in document["outcomes"].items())
    return "\n".join(
        [
            *(f"{test['outcome']}: {test['id']}" for test in bad),
            *document["problems"],
            f"device: {document['device']}; traces by device: {document['traces_by_device']}",
            f"{'PASSED' if document['passed'] else 'FAILED'}: {counts or 'no tests'}",
        ]
    )
