"""Layouts and places as text."""

from __future__ import annotations

import functools
import itertools
import re

from assay.ir.layouts import Layout, Partial, Place, Split


@functools.lru_cache(maxsize=1024)
def layout_text(layout: Layout) -> str:
    return ", ".join(map(_place_text, layout))


def _place_text(place: Place) -> str:
    if isinstance(place, Split):
        return f"axis {place.axis}" + f" by {place.unit}" * (place.unit != 1)
    return f"partial {place.kind}" if place else "whole"


@functools.lru_cache(maxsize=1024)
def parse_layout(text: str) -> Layout:
    places: list[Place] = []
    for word in text.split(", "):
        if found := re.fullmatch(r"axis (\d+)(?: by ([1-9]\d*))?", word):
            places.append(Split(int(found[1]), int(found[2] or 1)))
        elif re.fullmatch(r"whole|partial \w+", word):
            places.append(None if word == "whole" else Partial(word.split()[1]))
        else:
            raise ValueError(f"{text!r} is no layout")
    return tuple(places)


def short_places(places: list[str]) -> dict[str, str]:
    """A source line keeps only as much of its path as tells its file from the others."""
    found = {place: re.fullmatch(r"(/.*):(\d+)", place, re.DOTALL) for place in places}
    paths = {tuple(match[1].split("/")) for match in found.values() if match}

    def short(path: tuple[str, ...]) -> str:
        kept = next(n for n in itertools.count(1) if all(x[-n:] != path[-n:] for x in paths - {path}))
        return "/".join(path[-kept:])

    return {
        place: f"{short(tuple(match[1].split('/')))}:{match[2]}" if match else place
        for place, match in found.items()
    }
