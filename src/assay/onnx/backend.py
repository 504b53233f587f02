"""The interface of `onnx.backend`. This module is the backend, which ONNX's `BackendTest` takes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from assay.errors import AssayError, error
from assay.onnx.session import InferenceSession

try:
    import onnx
    from onnx import helper
    from onnx.backend.base import BackendRep, namedtupledict
except ImportError as cause:
    raise error(ImportError, "assay.onnx needs the onnx package: install Assay's extra `onnx`") from cause

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = ("check", "tune", "strict", "sess_options")

ModelLike = onnx.ModelProto | bytes | str | os.PathLike[str]


class Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [x.name for x in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs are a dict, a list in the model's order, or one array. Outputs go by place or name."""
        return self._outputs(*self.session.run(None, _feed(self._inputs, inputs)))


def _feed(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise error(ValueError, f"expected {len(names)} inputs, for {list(names)}, but got {len(given)}")
    return dict(zip(names, given, strict=True))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelLike, device: str = "CPU", **options: Any) -> bool:
    """Whether the model loads: it is well formed, and has no unknown op."""
    try:
        prepare(model, device, **options)
    except AssayError:
        return False
    return True


def prepare(model: ModelLike, device: str = "CPU", **options: Any) -> Prepared:
    """It takes `check`, `tune`, `strict` and `sess_options`, and ignores the options of other backends."""
    if not supports_device(device):
        raise error(ValueError, f"the device must be 'CPU', not {device!r}")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return Prepared(InferenceSession(source, **{name: options[name] for name in _OPTIONS if name in options}))


def run_model(model: ModelLike, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """One node on a value for each input that it names. The opset is by default the newest."""
    feed = _feed(list(filter(None, node.input)), inputs)
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, _type_of(x)) for name, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    newest = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}
    own = "" if node.domain == "ai.onnx" else node.domain
    opsets = {"": newest[""], own: opset_version or newest.get(own, 1)}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
    return run_model(model, feed, device, **options)


def _type_of(given: Any) -> onnx.TypeProto:
    """A list of arrays is a sequence."""
    if given is None:
        return helper.make_optional_type_proto(_type_of(np.float32(0)))
    if isinstance(given, list) and all(isinstance(x, np.ndarray) for x in given):
        return helper.make_sequence_type_proto(_type_of(given[0] if given else np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.asarray(given).dtype), None)
