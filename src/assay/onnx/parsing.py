"""From bytes to a `ModelProto` or, if they are none, to the likely reason."""

from __future__ import annotations

import onnx
from google.protobuf.message import DecodeError

_GRAPH_FIELD = 7
_LARGEST = 2**31 - 1  # of a protocol buffer
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    b"<!doctype": "a web page; download the raw file",
    b"<html": "a web page; download the raw file",
    b"pk\x03\x04": "a zip archive, such as a PyTorch or Keras file; unpack it, or export it to ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"\x89hdf": "an HDF5 file; export the model to ONNX",
    b"\x93numpy": "a NumPy array",
    b"gguf": "a GGUF file",
    b"{": "JSON",
}


class Damaged(Exception):
    """Its text goes on from the model's name."""


def parse(data: bytes) -> onnx.ModelProto:
    if not data:
        raise Damaged("is empty")
    start = data[:64].removeprefix(b"\xef\xbb\xbf").lstrip(b" \r\n").lower()
    for mark, kind in _OTHER_FILES.items():
        if start.startswith(mark):
            raise Damaged(f"is no ONNX model, but {kind}")
    if data[4:8] == b"ORTM":
        raise Damaged("is in ONNX Runtime's own .ort format; give the .onnx file that it was made from")
    if len(data) > _LARGEST:
        raise Damaged("is over 2 GiB, which no ONNX file can be; save its weights as external data")
    try:
        proto = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise Damaged(_truncation(data) or "is damaged, or no ONNX model: it can't be parsed") from None
    for is_there, part in ((proto.HasField("graph"), "graph"), (proto.opset_import, "opset")):
        if not is_there:
            raise Damaged(f"has no {part}: it is truncated, or no ONNX model")
    return proto


def _truncation(data: bytes) -> str | None:
    """Protobuf's error does not say why. So this skips the outermost fields until one overruns the end."""
    position = 0

    def number() -> int:
        nonlocal position
        value = 0
        for shift in range(0, 70, 7):
            value |= (data[position] & 127) << shift
            position += 1
            if data[position - 1] < 128:
                break
        return value

    if data[0] != 8:  # every writer starts with the IR version
        return None
    try:
        for _ in range(100_000):
            field, kind = divmod(number(), 8)
            if kind not in (0, 2):
                break
            length = number()
            position += length if kind == 2 else 0
            if position > len(data):
                part = "its graph alone needs" if field == _GRAPH_FIELD else "needs at least"
                return f"is truncated: it has {len(data):,} bytes, and {part} {position:,}"
            if position == len(data):
                break
    except IndexError:
        return f"is truncated: it ends within a field, after {len(data):,} bytes"
    return None
