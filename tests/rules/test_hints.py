import textwrap

import pytest

from tensorsight.engine.catalogue import all_rules
from tests.rules.faults import MARK, marked_line

EVALUATION = """
    def accuracy(model, loader):
        model.eval()
        right = 0
        for images, labels in loader:
            right += (model(images).argmax(1) == labels).sum().item()  # <- eval-without-no-grad
        return right

    def main(model, loader):
        print(accuracy(model, loader))

    main(*build())
"""
ANOMALY = """
    def main():
        torch.autograd.set_detect_anomaly(True)  # <- anomaly-detection-on
        print("training")
"""
TRAINING = """
    def train(model, dataset, optimizer, mean, device="cuda"):
        loader = DataLoader(dataset, shuffle=True)  # <- loader-without-workers
        total = 0
        for step, batch in enumerate(loader):  # <- unseeded-run
            loss = model(batch.to(device) - mean.to(device))  # <- repeated-transfer
            loss.backward()  # <- unscaled-accumulation
            total += loss.item()  # <- host-sync-in-loop
            if (step + 1) % 8 == 0:
                optimizer.step()
                optimizer.zero_grad()

    if __name__ == "__main__":
        print("training")
"""
DISTRIBUTED = """
    def train(model, photos, rank):
        model = nn.parallel.DistributedDataParallel(model)
        dataset = photos()
        loader = DataLoader(dataset, shuffle=True)  # <- ddp-without-sampler
"""
SAMPLED = """
    def train(model, dataset):
        sampler = torch.utils.data.DistributedSampler(dataset)  # <- missing-set-epoch
        for epoch in range(3):
            for batch in DataLoader(dataset, sampler=sampler):
                model(batch).backward()
"""

# Each rule's faulty program, and a line that its fix gives.
FAULTY = {
    "eval-without-no-grad": (EVALUATION, "with torch.no_grad():"),
    "anomaly-detection-on": (ANOMALY, 'print("training")'),
    "host-sync-in-loop": (TRAINING, "total += loss.detach()"),
    "repeated-transfer": (TRAINING, "mean = mean.to(device)"),
    "loader-without-workers": (TRAINING, "loader = DataLoader(dataset, shuffle=True, num_workers=4)"),
    "unscaled-accumulation": (TRAINING, "(loss / 8).backward()"),
    "unseeded-run": (TRAINING, "torch.manual_seed(0)"),
    "ddp-without-sampler": (
        DISTRIBUTED,
        "loader = DataLoader(dataset, sampler=torch.utils.data.DistributedSampler(dataset))",
    ),
    "missing-set-epoch": (SAMPLED, "sampler.set_epoch(epoch)"),
}

# One change to a rule's faulty program that makes it right, or leaves the rule unsure.
EXCUSED = [
    ("eval-without-no-grad", "def accuracy", "@torch.inference_mode()\ndef accuracy"),
    ("eval-without-no-grad", "def main", "@torch.no_grad()\ndef main"),
    ("eval-without-no-grad", "    print(accuracy", "    with torch.no_grad():\n        print(accuracy"),
    ("eval-without-no-grad", "print(accuracy(model, loader))", "pass"),
    ("eval-without-no-grad", "def main", "torch.set_grad_enabled(False)\ndef main"),
    ("eval-without-no-grad", "return right", "return images.grad"),
    ("eval-without-no-grad", "right = 0", "right = 0\n    model.train()"),
    ("eval-without-no-grad", "(model(images).argmax(1) == labels).sum().item()", "model(images).mean()"),
    ("anomaly-detection-on", "True", "False"),
    ("anomaly-detection-on", "    torch.auto", "    if DEBUG:\n        torch.auto"),
    ("anomaly-detection-on", "main", "find_nans"),
    ("host-sync-in-loop", "        total +=", "        if step % 100 == 0:\n            total +="),
    ("repeated-transfer", "total += loss.item()", "mean.normal_()"),
    ("repeated-transfer", "mean.to(device)", "mean.to(torch.half)"),
    ("repeated-transfer", "mean.to(device)", "mean.to(batch.device)"),
    ("loader-without-workers", "(dataset, shuffle", "(TensorDataset(dataset), shuffle"),
    ("loader-without-workers", "shuffle=True", "shuffle=True, **options"),
    ("loader-without-workers", '"cuda"', '"cpu"'),
    ("unscaled-accumulation", "loss.backward()", "loss /= steps\n        loss.backward()"),
    ("unscaled-accumulation", "loss.backward()", "accelerator.backward(loss)"),
    ("unscaled-accumulation", "loss.backward()", "optimizer.zero_grad()\n        loss.backward()"),
    ("unscaled-accumulation", "optimizer.step()", "model(batch).backward()\n            optimizer.step()"),
    ("unscaled-accumulation", "total = 0", "criterion = nn.MSELoss(reduction='sum')"),
    ("unseeded-run", "total = 0", "seed_everything(1)"),
    ("unseeded-run", '__name__ == "__main__"', "VERBOSE"),
    ("ddp-without-sampler", "photos()", "photos(rank)"),
    ("ddp-without-sampler", "shuffle=True", "batch_sampler=batches"),
    ("ddp-without-sampler", "    loader =", "    if not distributed:\n        loader ="),
    ("missing-set-epoch", "Sampler(dataset)", "Sampler(dataset, shuffle=False)"),
    ("missing-set-epoch", "Sampler(dataset)", "Sampler(val_set)"),
    ("missing-set-epoch", "model(batch).backward()", "print(model(batch))"),
]


def findings(bench, rule, code, **options):
    bench.configure(select=[rule])
    return bench.engine.check(bench.write(code, **options))


@pytest.mark.parametrize("rule", FAULTY)
def test_found_once_and_fixed(bench, rule):
    code, line = FAULTY[rule]
    [finding] = findings(bench, rule, code)
    assert finding.span.line == marked_line(code, rule)
    fixed = bench.fixed(finding)
    compile(fixed, "main.py", "exec")
    assert line in map(str.strip, MARK.sub("", fixed).splitlines())
    assert findings(bench, rule, fixed, prelude="") == []


@pytest.mark.parametrize(("rule", "old", "new"), EXCUSED)
def test_quiet(bench, rule, old, new):
    code = textwrap.dedent(FAULTY[rule][0])
    assert old in code
    assert findings(bench, rule, code.replace(old, new)) == []


def test_opinions_are_off_by_default(bench):
    opinions = {rule.name for rule in all_rules() if rule.optional} & FAULTY.keys()
    assert opinions == {"host-sync-in-loop", "loader-without-workers", "repeated-transfer", "unseeded-run"}
    assert not opinions & {finding.rule for finding in bench.engine.check(bench.write(TRAINING))}
