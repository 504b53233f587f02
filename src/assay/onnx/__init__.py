"""Runs ONNX models, through the interface of ONNX Runtime."""

import importlib as _importlib
import typing as _typing

from assay import __version__ as __version__
from assay.onnx.interface import ModelMetadata, NodeArg
from assay.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from assay.onnx.session import InferenceSession

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "backend",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> _typing.Any:
    if name == "backend":  # it imports the onnx package, which a cached model does without
        return _importlib.import_module("assay.onnx.backend")
    raise AttributeError(f"module 'assay.onnx' has no attribute {name!r}")
