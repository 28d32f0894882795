"""Trains one of torchvision's models on ImageNet, with an evaluation and a checkpoint after each epoch."""

import sys

import torch
import torchvision
from torch.utils.data import DataLoader
from torchvision import transforms


def loader(split, *steps):
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = transforms.Compose([*steps, transforms.ToTensor(), normalize])
    data = torchvision.datasets.ImageNet("data", split, transform=transform)
    return DataLoader(data, batch_size=64, shuffle=split == "train", num_workers=4)


def train(model, batches, optimizer):
    model.train()
    for images, labels in batches:
        loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model, batches):
    model.eval()
    correct = seen = 0
    for images, labels in batches:
        correct += (model(images.cuda()).argmax(1) == labels.cuda()).sum().item()
        seen += len(labels)
    return correct / seen


def save(model, optimizer):
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")


training = loader("train", transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip())
validation = loader("val", transforms.Resize(256), transforms.CenterCrop(224))
model = torchvision.models.get_model(sys.argv[1]).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 90)
for epoch in range(90):
    train(model, training, optimizer)
    scheduler.step()
    print(epoch, evaluate(model, validation))
    save(model, optimizer)
