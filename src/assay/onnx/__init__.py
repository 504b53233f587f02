"""Runs ONNX models, through the interface of ONNX Runtime."""

from assay.onnx.interface import ModelMetadata, NodeArg
from assay.onnx.options import GraphOptimizationLevel, RunOptions, SessionOptions
from assay.onnx.session import InferenceSession

__all__ = [
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
]
