"""Trains GPT-2 from scratch on half a million tokens a step, and evaluates and saves every 1,000 steps."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

BATCH, LENGTH, ACCUMULATED, STEPS = 12, 1024, 40, 600_000
tokens = {"train": torch.randint(50257, (1_000_000,)), "val": torch.randint(50257, (100_000,))}
model = GPT2LMHeadModel(GPT2Config()).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4)


def loss_on(split):
    starts = torch.randint(len(tokens[split]) - LENGTH, (BATCH,))
    batch = torch.stack([tokens[split][start : start + LENGTH] for start in starts]).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        return model(batch, labels=batch).loss


@torch.no_grad()
def estimate_loss():
    model.eval()
    losses = torch.zeros(200)
    for at in range(200):
        losses[at] = loss_on("val").item()
    model.train()
    return losses.mean()


def save():
    model.save_pretrained("out")
    torch.save(optimizer.state_dict(), "out/optimizer.pt")


step = 0
while True:
    if step % 1000 == 0:
        print(step, estimate_loss())
        if step > 0:
            save()
    for _ in range(ACCUMULATED):
        (loss_on("train") / ACCUMULATED).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step > STEPS:
        break
