"""The key of an entry, derived from the description that drives its build."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import PurePath
from typing import Any

from assay.errors import InternalError


def about(words: str) -> dict[str, str]:
    """Metadata for a description's field: what `assay cache why` calls it."""
    return {"about": words}


@dataclass(frozen=True)
class Key:
    kind: str
    digest: str
    name: str = field(compare=False)  # for people
    # The text of each field. Nested dataclasses and mappings give a part for each member: "target.cpu".
    parts: Mapping[str, str] = field(compare=False, repr=False)
    meanings: Mapping[str, str] = field(compare=False, repr=False)  # by field, from `about`

    @staticmethod
    def of(kind: str, name: str, description: Any) -> Key:
        """Every field of `description`, a frozen dataclass, is in the digest. `name` is not.

        A field holds None, numbers, text, bytes, paths, enums, frozen dataclasses, or collections of these.
        Any other object must have a `key_text()`, which differs whenever the object does.
        """
        if not re.fullmatch("[a-z]+", kind):
            raise InternalError(f"the kind of a cache entry is a word in lower case, not {kind!r}")
        if not _is_frozen(description):
            raise InternalError(f"a cache key needs a frozen dataclass, not {type(description).__name__}")
        members = fields(description)
        parts = dict(part for f in members for part in _parts(f.name, getattr(description, f.name)))
        digest = hashlib.sha256(repr((kind, parts)).encode()).hexdigest()
        meanings = {f.name: f.metadata["about"] for f in members if "about" in f.metadata}
        return Key(kind, digest, name, parts, meanings)


def _is_frozen(value: Any) -> bool:
    # Looked up in the class itself: a plain subclass of a dataclass may hold more than its fields.
    parameters = vars(type(value)).get("__dataclass_params__")
    return parameters is not None and parameters.frozen


def _parts(label: str, value: Any) -> Iterator[tuple[str, str]]:
    if hasattr(value, "key_text"):
        yield label, value.key_text()
    elif _is_frozen(value):
        yield label, type(value).__qualname__
        for member in fields(value):
            yield from _parts(f"{label}.{member.name}", getattr(value, member.name))
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _parts(f"{label}[{_text(label, name)}]", item)
    else:
        yield label, _text(label, value)


def _text(label: str, value: Any) -> str:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return repr(value)
    if kind is float:
        return repr(value) if value == value else f"nan({struct.pack('>d', value).hex()})"
    if kind is bytes:
        return f"bytes({hashlib.sha256(value).hexdigest()})"
    if hasattr(value, "key_text"):
        return f"<{value.key_text()!r}>"
    if isinstance(value, PurePath):
        return f"Path({str(value)!r})"
    if isinstance(value, Enum):
        return f"{kind.__qualname__}.{value.name}"
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        items = ", ".join(_text(label, item) for item in value)
        return f"[{items}]" if kind is list else f"{'' if kind is tuple else kind.__qualname__}({items})"
    if kind in (set, frozenset):
        return f"set({', '.join(sorted(_text(label, item) for item in value))})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_text(label, k)}: {_text(label, v)}" for k, v in value.items()) + "}"
    if _is_frozen(value):
        members = (f"{f.name}={_text(label, getattr(value, f.name))}" for f in fields(value))
        return f"{kind.__qualname__}({', '.join(members)})"
    raise InternalError(f"a cache key can't describe the {kind.__qualname__} in `{label}` exactly")
