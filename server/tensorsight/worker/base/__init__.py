"""What every feature builds on: the run, patches, torch compatibility, errors and the user's code."""

import os

# As `id`, which would call every audit hook, the guard's too. For the paths that each op takes.
identity = object.__hash__
WORKER_FOLDER = os.path.dirname(os.path.dirname(__file__))
# Lightning is published under both names.
LIGHTNING_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
FABRIC_PACKAGES = ("lightning.fabric", "lightning_fabric")
# With this set, torch can be asked for a GPU without starting CUDA, which no fork survives.
SAFE_CUDA_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
# Set before torch is imported, this keeps it from building some of its CUDA kernels with a compiler.
NO_KERNEL_COMPILER = "TORCH_DISABLE_NATIVE_JIT"
