"""Uses of torch and torchvision that are checked against the installed releases."""
