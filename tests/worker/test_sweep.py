"""The sweep finds the one bad sample that a shortened loop skipped, and only one that does harm."""

import re
import textwrap

import pytest

from tests.worker.sweeps import hurried, program, skipped

__all__ = ["hurried"]

GREY = "torch.ones(1 if at == 203 else 3, 2), at % 4"
NAN = "torch.full((3, 2), float('nan') if at == 203 else 1.0), at % 4"
MARKED = "  # <- bad-sample"


@pytest.mark.parametrize(
    "loader",
    [
        "Photos(), batch_size=4",
        "Photos(), batch_size=4, shuffle=True, num_workers=2, drop_last=True",
        "Photos(), batch_size=1",
        "Photos(), 4, sampler=data.SubsetRandomSampler(np.arange(200, 400))",
        "Photos(), 4, sampler=data.WeightedRandomSampler([1] * 400, 400)",
        "Photos(), batch_sampler=[[at, at + 1] for at in range(190, 220, 2)]",
        "Photos(), 4, collate_fn=lambda rows: [torch.stack([x for x, _ in rows]), torch.zeros(4).long()]",
        "data.Subset(Photos(), range(100, 300)) + data.Subset(Photos(), range(8)), batch_size=4",
    ],
)
def test_a_sample_of_another_shape(hurried, loader):
    (finding,) = hurried.traced(program(GREY + MARKED, loader))
    assert finding.message.startswith("sample 203 of `Photos` is ") and "3, 2]" in finding.message
    assert hurried.engine.source(finding.span.path).text_of(finding.span) == GREY.partition(", at %")[0]


def test_the_first_trace_stands_beside_the_finding(hurried):
    hurried.configure(guard="python")
    report = hurried.trace(program(GREY, after="last = model(x).detach()"))
    assert (report.trace.status, report.count, report.trace.evidence.failures) == ("complete", 1, [])
    assert hurried.facts(report.path, "last")
    assert skipped(report) == " (all 400 samples were swept without the model)"


def test_a_file_that_is_missing(hurried):
    code = """
        def read(at):
            return open("gone.png" if at in (203, 300) else "main.py").close()  # <- bad-sample
    """
    (finding,) = hurried.traced(textwrap.dedent(code) + program("read(at) or torch.ones(3, 2), 0"))
    assert finding.message.startswith("sample 203 of `Photos` cannot be loaded: FileNotFoundError")
    assert finding.message.endswith("1 more swept batch is like it")


def test_shapes_that_differ_only_between_whole_batches_meet_when_shuffled(hurried):
    sample = "torch.ones(3, 2 if at < 396 else 1), 0"
    step = "loss = model(x.mean(2, keepdim=True).expand(-1, 3, 2)).mean()"
    assert not hurried.traced(program(sample, step=step))
    (finding,) = hurried.traced(program(sample + MARKED, "Photos(), 4, shuffle=True", step))
    assert finding.message == "sample 396 of `Photos` is [3, 1], where the others are [3, 2]"


@pytest.mark.parametrize(
    ("sample", "step", "rule", "words"),
    [
        ("torch.ones(3, 2), 7 if at == 203 else 0", None, "index-out-of-range", "holds 7"),
        (
            "torch.ones(3, 2), 0 if at == 203 else 4",
            "loss = F.cross_entropy(model(x), y - 1)",
            "index-out-of-range",
            "holds -1",
        ),
        (
            "torch.tensor([1, 9 if at == 203 else 2, 3]), 0",
            "loss = model(F.embedding(x, torch.ones(9, 2))).mean()",
            "index-out-of-range",
            "holds 9",
        ),
        (
            "torch.ones(3, 2, dtype=torch.float64 if at == 203 else None), 0",
            None,
            "dtype-mismatch",
            "float64",
        ),
        (NAN, None, "non-finite-value", "NaN"),
        (
            "torch.ones(3, 2), torch.tensor(-1.0 if at == 203 else 0.0)",
            "loss = (model(x).mean(1) - (y + 0.5).log()).square().mean()",
            "non-finite-value",
            "`log` gives NaN",
        ),
    ],
)
def test_other_rules_explain_a_sample_at_its_cause(hurried, sample, step, rule, words):
    (finding,) = [
        item for item in hurried.trace(program(sample, step=step)).findings if item.severity != "hint"
    ]
    assert finding.rule == rule and finding.message.startswith("sample 203 of `Photos`: ")
    assert words in finding.message and " at step " not in finding.message
    assert rule != "dtype-mismatch" or finding.fixes[0].verified


def test_a_loader_that_is_read_after_another_was_cut(hurried):
    after = """
        rows = TensorDataset(torch.ones(200, 3, 2), torch.arange(200).eq(150) * 9)
        with torch.no_grad():
            for x, y in DataLoader(rows, batch_size=2):
                F.cross_entropy(model(x), y)
    """
    report = hurried.trace(program(after=after), verify=False)
    assert [item.message[:30] for item in report.findings if item.severity != "hint"] == [
        "sample 150 of `TensorDataset`:"
    ]
    assert skipped(report) == " (all 600 samples were swept without the model)"


@pytest.mark.parametrize(
    "first_pass",
    [
        "labels = torch.full((400,), -1)\n"
        "for at in DataLoader(range(400), 4):\n    labels.index_fill_(0, at, 0)",
        "labels, classes = torch.arange(400).eq(203) * 3, 2\n"
        "for y in DataLoader(labels, 4):\n    classes = max(classes, int(y.max()) + 1)",
    ],
    ids=["fills in labels", "counts classes"],
)
def test_what_an_earlier_cut_may_have_caused_is_only_unchecked(hurried, first_pass):
    code = program("torch.ones(3, 2), labels[at]").replace("Linear(6, 4)", "Linear(6, classes)")
    report = hurried.trace(f"classes = 4\n{first_pass}\n{code}")
    assert (report.trace.status, report.count) == ("complete", 0)
    assert re.fullmatch(r"sample \d+ of `Photos`, which holds (-1|3)", report.unchecked[-1].what)


def test_a_key_that_one_sample_lacks(hurried):
    sample = "{'x': torch.ones(3, 2), **({} if at == 204 else {'y': 1})}"
    code = program(sample + MARKED, step="loss = F.cross_entropy(model(batch['x']), batch['y'])")
    (finding,) = hurried.traced(code.replace("x, y in", "batch in"))
    assert finding.message == "sample 204 of `Photos` has no `y`, which the others have"


PAD = "lambda rows: (nn.utils.rnn.pad_sequence([x for x, _ in rows], True), None)"
POOLED = "loss = model(x.mean(1, keepdim=True).expand(-1, 3, 2)).mean()"
# With the number of traces that it takes to know.
CORRECT = {
    "ignored label": (program("torch.ones(3, 2), -100 if at == 203 else 0"), 1),
    "own ignore_index": (
        program(
            "torch.ones(3, 2), 255 if at == 203 else 0",
            step="loss = nn.CrossEntropyLoss(ignore_index=255)(model(x), y)",
        ),
        1,
    ),
    "clamped label": (
        program("torch.ones(3, 2), at", step="loss = F.cross_entropy(model(x), y.clamp(max=3))"),
        1,
    ),
    "NaN replaced": (program(NAN, step="loss = model(x.nan_to_num()).mean()"), 1),
    "NaN masked": (program(NAN, step="loss = model(x.masked_fill(x.isnan(), 0)).mean()"), 2),
    "NaN batch skipped": (program(NAN, step="loss = model(x).mean()\nif loss.isnan(): continue"), 2),
    "NaN from the start": (
        program(NAN.replace("== 203", "% 3"), step="loss = model(x.masked_fill(x.isnan(), 0)).mean()"),
        1,
    ),
    "NaN unused": (
        program("torch.ones(3, 2), np.nan if at == 203 else 0.0", step="loss = model(x).mean()"),
        1,
    ),
    "sum overflows": (
        program("torch.full((3, 2), 3e38 if at == 203 else 1.0), 0", step="loss = model(x * 0).mean()"),
        1,
    ),
    "padded": (program("torch.ones(1 + at // 50 % 7, 2), 0", f"Photos(), 4, collate_fn={PAD}", POOLED), 1),
    "one longer alone": (program("torch.ones(9 if at == 203 else 3, 2), 0", "Photos()", POOLED), 2),
    "filtered by collate_fn": (
        program(
            "None if at // 4 == 50 else (torch.ones(3, 2), 0)",
            "Photos(), 4, True, collate_fn=lambda rows: data.default_collate([row for row in rows if row])",
        ),
        2,
    ),
    "outside the Subset": (program(GREY, "data.Subset(Photos(), range(200)), 4"), 1),
    "outside the sampler": (program(GREY, "Photos(), 4, sampler=data.SubsetRandomSampler(range(200))"), 1),
    "of no weight": (
        program(GREY, "Photos(), 4, sampler=data.WeightedRandomSampler([1] * 200 + [0] * 200, 400)"),
        1,
    ),
    "dropped last": (program(GREY.replace("203", "399"), "Photos(), 3, drop_last=True"), 1),
    "past a limit": (
        program(GREY, step="if count == 20: break\nloss = model(x).mean()").replace(
            "x, y in loader", "count, (x, y) in enumerate(loader)"
        ),
        1,
    ),
    "past a zip": (program(GREY).replace("x, y in loader", "_, (x, y) in zip(range(20), loader)"), 1),
    "error caught": (
        program("torch.ones(3, 2) + 1 // (at - 203) * 0, 0", "Photos(), 4, True")
        .replace("for x, y in loader:", "it = iter(loader)\nfor _ in range(100):")
        .replace(
            "    loss =", "    try: x, y = next(it)\n    except ZeroDivisionError: continue\n    loss ="
        ),
        2,
    ),
}


@pytest.mark.parametrize("case", CORRECT)
def test_what_does_no_harm_is_quiet(hurried, case):
    code, traces = CORRECT[case]
    report = hurried.trace(code)
    assert not hurried.expect(report.findings) and report.trace.has_cuts
    assert (report.trace.status, len(hurried.requests)) == ("complete", traces)
    assert not [item for item in report.unchecked if item.what.startswith("sample")]


@pytest.mark.parametrize(
    "code",
    [
        program().replace("in loader", "in list(loader)"),
        "file = open('main.py')\n" + program("torch.ones(3, 2), file.seek(0)", after="file.close()"),
        program().replace(
            "(Dataset):",
            "(data.IterableDataset):\n    __iter__ = lambda self: map(self.__getitem__, range(400))",
        ),
        program(step="loss = model(x).mean()").replace(
            "for x, y in loader", "x, y = next(iter(loader))\nfor _ in range(400)"
        ),
        program(loader="Photos(), batch_sampler=[iter([at]) for at in range(400)]"),
    ],
    ids=["all loaded", "file closed", "a stream", "one batch", "indices from generators"],
)
def test_what_is_not_swept(hurried, code):
    report = hurried.trace(code)
    assert report.trace.has_cuts and not report.count and "swept" not in skipped(report)
    assert not (report.trace.sweep and report.trace.sweep.read)


def test_the_sweep_can_be_turned_off(hurried):
    hurried.configure(sweep_time=0)
    report = hurried.trace(program(GREY))
    assert (report.count, report.trace.sweep, skipped(report)) == (0, None, ", with most of the 400 samples")


def test_the_budget_ends_the_sweep(hurried):
    hurried.configure(sweep_time=0.3)
    code = program(loader="Photos(), 4, sampler=data.RandomSampler(range(10**9), True, 400)")
    report = hurried.trace(code.replace("return 400", "return 10**9"))
    assert not report.trace.sweep.is_complete
    assert skipped(report).startswith(", with most of the 1,000,000,000 samples (about ")


def test_a_data_set_on_the_gpu_and_what_it_prints(hurried):
    hurried.configure(device="simulated")
    output, sample = [], "print('read', at) or " + GREY.replace("2),", "2).cuda(),")
    report = hurried.trace(program(sample, step="loss = model(x.cpu()).mean()"), on_output=output.append)
    assert report.count == 1 and "read 1\n" in "".join(output) and "read 100" not in "".join(output)


def test_a_loader_that_was_read_whole_is_not_kept_alive(hurried):
    code = """
        import weakref
        rows = TensorDataset(torch.ones(8, 2))
        alive = weakref.ref(rows)
        list(DataLoader(rows, batch_size=2))
        del rows
        assert alive() is None
    """
    assert not hurried.traced(code)


def test_a_comment_hides_the_finding_and_is_not_called_unused(hurried):
    report = hurried.trace(program(GREY + "  # tensorsight: ignore[bad-sample]"))
    assert [item.rule for item in report.findings if item.origin == "trace" or "ignore" in item.rule] == []


def test_an_image_folder_names_the_file_and_its_stand_in_is_not_swept(hurried):
    pytest.importorskip("torchvision")
    code = """
        import torchvision
        from PIL import Image
        images = torchvision.datasets.ImageFolder("pets", torchvision.transforms.ToTensor())
        model = nn.Conv2d(3, 1, 1)
        for x, y in DataLoader(images, batch_size=2):  # <- bad-sample
            model(x).mean().backward()
    """
    assert hurried.trace(code).trace.sweep is None
    (folder := hurried.folder / "pets/cat").mkdir(parents=True)
    for at in range(20):
        (folder / f"{at:02}.ppm").write_bytes(b"P6 1 1 255 abc" if at != 11 else b"")
    (finding,) = [item for item in hurried.trace(code).findings if item.rule == "bad-sample"]
    assert finding.message.startswith("sample 11 of `ImageFolder` (cat/11.ppm) cannot be loaded")
