"""The key of an entry, derived from the description that drives its build."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, fields
from enum import Enum
from pathlib import PurePath
from typing import Any

from assay.errors import InternalError
from assay.records import dataclass

# Gives a text that differs whenever the value does, or None to leave the value to the usual rules.
Describe = Callable[[Any], str | None]


class Indescribable(InternalError):
    """A value that a key can't tell from every other."""


class Described:
    """An object that a key knows by its `key_text`, which differs whenever what the object does may."""

    key_text: str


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
    meanings: Mapping[str, str] = field(compare=False, repr=False)  # from `about`, named like the parts

    @staticmethod
    def of(kind: str, name: str, description: Any, describe: Describe = lambda value: None) -> Key:
        """Every field of `description`, a frozen dataclass, is in the digest. `name` is not.

        A field holds None, numbers, text, bytes, paths, enums, frozen dataclasses, collections of these, or
        what `describe` knows.
        """
        if not (kind.isascii() and kind.isalpha() and kind.islower()):
            raise InternalError(f"the kind of a cache entry is a word in lower case, not {kind!r}")
        if not _is_frozen(description):
            raise Indescribable(f"a cache key needs a frozen dataclass, not {type(description).__name__}")
        meanings: dict[str, str] = {}

        def members(prefix: str, owner: Any) -> Iterator[tuple[str, str]]:
            for member in fields(owner):
                if "about" in member.metadata:
                    meanings[prefix + member.name] = member.metadata["about"]
                yield from parts_of(prefix + member.name, getattr(owner, member.name))

        def parts_of(label: str, value: Any) -> Iterator[tuple[str, str]]:
            if (text := describe(value)) is not None:
                yield label, text
            elif _is_frozen(value):
                yield label, type(value).__qualname__
                yield from members(f"{label}.", value)
            elif isinstance(value, Mapping):
                yield label, "a mapping"
                for index, item in value.items():
                    yield from parts_of(f"{label}[{exact_text(index, describe, label)}]", item)
            else:
                yield label, exact_text(value, describe, label)

        parts = list(members("", description))
        return Key(
            kind, hashlib.sha256(repr((kind, parts)).encode()).hexdigest(), name, dict(parts), meanings
        )


def exact_text(value: Any, describe: Describe, label: str) -> str:
    """`label` names the value in an error."""

    def text(item: Any) -> str:
        return exact_text(item, describe, label)

    kind = type(value)
    if value is None or kind in (bool, int, str):
        return repr(value)
    if kind is float:
        return repr(value) if value == value else f"nan({struct.pack('>d', value).hex()})"
    if kind is bytes:
        return f"bytes({hashlib.sha256(value).hexdigest()})"
    if kind is tuple:
        return f"({', '.join(map(text, value))})"
    if (known := describe(value)) is not None:
        return known
    if isinstance(value, Described):
        return f"{kind.__qualname__}({value.key_text!r})"
    if isinstance(value, PurePath):
        return f"Path({str(value)!r})"
    if isinstance(value, Enum):
        return f"{kind.__qualname__}.{value.name}"
    if kind is list:
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return kind.__qualname__ + text(tuple(value))
    if kind in (set, frozenset):
        return f"set({', '.join(sorted(map(text, value)))})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{text(index)}: {text(item)}" for index, item in value.items()) + "}"
    if _is_frozen(value):
        members = (f"{member.name}={text(getattr(value, member.name))}" for member in fields(value))
        return f"{kind.__qualname__}({', '.join(members)})"
    raise Indescribable(f"a cache key can't describe the {kind.__qualname__} in `{label}` exactly")


def _is_frozen(value: Any) -> bool:
    # Looked up in the class itself: a plain subclass of a dataclass may hold more than its fields.
    parameters = vars(type(value)).get("__dataclass_params__")
    return parameters is not None and parameters.frozen
