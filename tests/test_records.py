"""`records.dataclass` against the standard decorator."""

import dataclasses
import inspect
import pickle
from typing import ClassVar

import pytest

from assay import records


def classes(dataclass):
    @dataclass(frozen=True)
    class Empty:
        kind: ClassVar[str] = "empty"

    @dataclass(frozen=True)
    class One(Empty):
        self: float

    @dataclasses.dataclass(frozen=True)
    class Standard(One):
        more: tuple = ()

    @dataclass(frozen=True)
    class Checked(Standard):
        last: int = 7

        def __post_init__(self):
            if self.last < 0:
                raise ValueError

    @dataclass(frozen=True, eq=False)
    class Unique:
        a: float

    @dataclass(frozen=True)
    class Own(One):
        def __eq__(self, other):
            return True

        def __repr__(self):
            return "own"

    @dataclass(frozen=True)
    class Optioned(One):
        ignored: list = dataclasses.field(default_factory=list, compare=False)

    @dataclass(frozen=True)
    class Heir(Optioned):
        b: int = 0

    return [One, Standard, Checked, Unique, Own, Optioned, Heir, Empty]


def behaviour(dataclass):
    *kinds, empty = classes(dataclass)
    nan = float("nan")
    items = [empty(), empty(), *(kind(x) for kind in kinds for x in (1.0, 1.0, 2.0, nan, nan))]
    return (
        [[a == b for b in items] for a in items],
        [hash(x) if type(x).__name__ != "Unique" and "nan" not in str(vars(x)) else None for x in items],
        [
            (repr(x), repr(dataclasses.replace(x)), repr(dataclasses.asdict(x)), x.__match_args__)
            for x in items
        ],
        [
            [(x.name, x.default, x.kind) for x in inspect.signature(kind).parameters.values()][:1]
            for kind in kinds
        ],
    )


def test_it_means_what_the_standard_decorator_does():
    assert behaviour(records.dataclass) == behaviour(dataclasses.dataclass)


def test_its_instances_are_frozen_and_checked():
    one, _, checked, *_ = classes(records.dataclass)
    for change in (
        lambda x: setattr(x, "self", 2),
        lambda x: setattr(x, "new", 2),
        lambda x: delattr(x, "self"),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            change(one(1))
    with pytest.raises(ValueError):
        checked(1, last=-1)
    with pytest.raises(TypeError, match=r"One\.__init__"):
        one()


@records.dataclass(frozen=True)
class Pair:
    a: int
    b: str = "b"


def test_its_instances_pickle():
    assert pickle.loads(pickle.dumps(Pair(1))) == Pair(b="b", a=1) != Pair(1, "c")
