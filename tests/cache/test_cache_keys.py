import enum
import struct
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from cache_helpers import Recipe, key

from assay import config
from assay.cache import Key
from assay.cache.key import Indescribable


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Pair(NamedTuple):
    a: int
    b: int


@dataclass
class Changeable:
    value: int


class Extended(Recipe):
    """It may hold more than its fields."""


def test_values_that_differ_get_different_keys():
    other_nan = struct.unpack("<d", struct.pack("<Q", 0x7FF8000000000001))[0]
    values = [None, "None", 0, False, 0.0, -0.0, "0", b"0", 1, True, 1.0, float("nan"), other_nan]
    values += ["", b"", (), [], set(), {}, ((),), ("",), ("a, b",), ("a", "b"), ["a", "b"], ("b", "a")]
    values += [{"a", "b"}, {"a": "b"}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": {"b": 1}}, {"a']['b": 1}]
    values += ["a", Path("a"), Colour.RED, Colour.BLUE, (1, 2), Pair(1, 2), Recipe(1), (Recipe(1),), "Recipe"]
    assert len({key(value).digest for value in values}) == len(values)


def test_a_new_field_is_in_the_key_unasked():
    wider = make_dataclass("Recipe", ["value", "flag"], frozen=True)
    keys = [Key.of("program", "", description) for description in (Recipe(1), wider(1, "a"), wider(1, "b"))]
    assert len({k.digest for k in keys}) == 3
    assert keys[2].parts == {"value": "1", "flag": "'b'"}


def test_the_kind_counts_and_the_name_does_not():
    assert Key.of("program", "f", Recipe(1)) == Key.of("program", "g", Recipe(1))
    assert Key.of("program", "f", Recipe(1)).digest != Key.of("library", "f", Recipe(1)).digest


def test_a_digest_is_the_same_in_every_release():
    """Tuning results must outlive an upgrade."""
    assert key((1, 2.5, frozenset("abcdef"), {"x": b"y"})).digest[:16] == "35dda3a394dccfb4"


@pytest.mark.parametrize(
    "value", [object(), len, np.ones(3), np.float64(1), Changeable(1), Extended(1), [{1: id}]]
)
def test_what_cannot_be_described_exactly_is_an_error(value):
    with pytest.raises(Indescribable, match="`value`"):
        key(value)


@pytest.mark.parametrize(
    ("setting", "size"),
    [("0", 0), ("1234", 1234), ("500M", 500 << 20), ("2g", 2 << 30), ("1.5 KiB", 1536), ("3MB", 3 << 20)],
)
def test_sizes(monkeypatch, setting, size):
    monkeypatch.setenv("ASSAY_CACHE_SIZE", setting)
    assert config.cache_size() == size


@pytest.mark.parametrize("setting", ["-1", "lots", "5X", "inf", "G", "9" * 400])
def test_a_bad_size_is_named(monkeypatch, setting):
    monkeypatch.setenv("ASSAY_CACHE_SIZE", setting)
    with pytest.raises(ValueError, match="ASSAY_CACHE_SIZE must be a size such as 500M"):
        config.cache_size()


def test_the_default_folder(monkeypatch):
    monkeypatch.delenv("ASSAY_CACHE_DIR", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative paths are to be ignored")
    assert config.cache_dir() == Path("/home/ada/.cache/assay")
    monkeypatch.setenv("XDG_CACHE_HOME", "/var/ada")
    assert config.cache_dir() == Path("/var/ada/assay")
    monkeypatch.setenv("ASSAY_CACHE_DIR", "~/mine")
    assert config.cache_dir() == Path("/home/ada/mine")
