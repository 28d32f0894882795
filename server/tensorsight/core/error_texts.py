"""The only place that reads the text of an error, for where its class and its operands do not tell.

Wording changes between releases, so the tests provoke each of these on every supported torch.
"""

from __future__ import annotations

import re
from enum import Enum


class ErrorText(Enum):
    # Autograd
    GRAPH_FREED = r"second time"
    SAVED_TENSOR_OVERWRITTEN = r"inplace operation"
    # Devices and memory
    MIXED_DEVICES = r"same device"
    CUDA_FAILED = r"CUDA error"
    NO_DRIVER = r"not compiled with CUDA|NVIDIA driver|No CUDA GPUs|from the '\w*(CPU|CUDA)' backend"
    ABOUT_GPUS = r"(?i)cuda(?!:\d)|triton|nvcc|nvidia|nccl|\bgpus?\b|active drivers"
    CPU_OUT_OF_MEMORY = r"can't allocate memory"
    UNSAFE_TO_AUTOCAST = r"autocast"
    # Dtypes. Older releases raise a plain RuntimeError for a kernel that is missing.
    NOT_IMPLEMENTED = r"not implemented"
    NO_KERNEL_FOR_DTYPE = r"not implemented for '?\w+'?|[Uu]nsupported dtype"
    NO_KERNEL_FOR_HALF = r"not implemented for '(Half|BFloat16)'"
    MIXED_PRECISIONS = r"(?i)type|half|bfloat16"
    ABOUT_DTYPES = r"(?i)type|not implemented for|not supported|only supports?|floating.point"
    # Arguments
    BAD_TENSOR_ARGUMENT = r"(?s)Tensor.*argument|argument.*Tensor"
    NOT_A_TENSOR = r"must be Tensor, not (?:numpy.ndarray|list|int|float)|'int' object is not callable"
    ABOUT_A_TUPLE = r"tuple"
    NOT_A_PARAMETER = r"Parameter"
    SUGGESTED_FLAG = r"\b(\w+)=(True|False)\b"
    NUMBER = r"\d+"
    BROADCAST_WARNING = r"broadcast"
    # Modules and data
    MISSING_FORWARD = r"Module \[(\w+)\] is missing"
    NEEDS_EVAL_MODE = r"(?i)training|targets"
    UNEQUAL_SAMPLES = r"equal size"
    DATASET_NOT_FOUND = r"Dataset not found|find them in the cached files"
    # Python's own errors name the class of a stand-in for a package.
    MISSING_PACKAGE_USED = r"MissingImport"
    INERT_PACKAGE_USED = r"InertValue"

    def found_in(self, error: object) -> bool:
        return re.search(self.value, str(error)) is not None

    def findall(self, error: object) -> list[re.Match[str]]:
        return list(re.finditer(self.value, str(error)))
