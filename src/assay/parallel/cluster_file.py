"""Reads a cluster file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from assay.parallel.cluster import COUNTS, FILE_VERSION, LINK_NUMBERS, LINKS, NUMBERS, Cluster, problem_with
from assay.toml_files import Entry, TomlReader, read_text, statements, suggestion

_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_BYTES = {f"{prefix}b": scale for prefix, scale in _PREFIXES.items()}
_BYTES |= {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgtp", 1)}
_BYTES |= {f"{prefix}bit": scale / 8 for prefix, scale in _PREFIXES.items()}
_RATES = {f"{unit}/s": scale for unit, scale in _BYTES.items()}
_RATES |= {f"{prefix}bps": scale / 8 for prefix, scale in _PREFIXES.items()}
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_FLOPS = {f"{prefix}flop{end}": scale for prefix, scale in _PREFIXES.items() for end in ("/s", "s", "s/s")}
# Each kind's units, an example, and the range outside which a bare number has surely lost its unit.
_KINDS: dict[str, tuple[dict[str, float], str, float, float]] = {
    "flops": (_FLOPS, "100 GFLOP/s", 1e5, 1e30),
    "bandwidth": (_RATES, "10 GB/s", 1e4, 1e30),
    "memory": (_BYTES, "16 GiB", 4097, float("inf")),
    "cache": (_BYTES, "2 MiB", 1024, 1e30),
    "latency": (_SECONDS, "5 us", 0, 0.99),
    "seconds": (_SECONDS, "5 us", 0, 0.99),
}
_TOP = (*NUMBERS, "devices_per_node")


def read_cluster(path: Path) -> Cluster:
    reader = _Reader(str(path))
    settings = reader.settings(read_text(path, "cluster file", "check the path", "is it the right file?"))
    reader.raise_mistakes("cluster file")
    return Cluster(**settings)


class _Reader(TomlReader):
    def settings(self, text: str) -> dict[str, Any]:
        if not self.is_valid(text, 'memory = "16 GiB"'):
            return {}
        top, links = self.tables(text)
        if not self.is_known_version(top, FILE_VERSION, _TOP, f"; the keys are {', '.join(_TOP)}"):
            return {}
        given = {key.casefold(): (line, value) for line, key, value in top if key.casefold() in _TOP}
        settings = self.counts(given)
        settings |= {key: self.quantity(key, *given[key]) for key in given if key in NUMBERS[len(COUNTS) :]}
        for name, entry in links.items():
            advice = f"; [{name}] takes {', '.join(LINK_NUMBERS)}, and other keys go above it"
            keys = self.keys(entry, LINK_NUMBERS, advice)
            settings[name] = {key: self.quantity(key, *found) for key, found in keys.items()}
        return settings

    def tables(self, text: str) -> tuple[Entry, dict[str, Entry]]:
        top: Entry = []
        links: dict[str, Entry] = {name: [] for name in LINKS}
        current = top
        for line, source, statement in statements(text):
            ((key, value),) = statement.items()
            if source.lstrip().startswith("["):
                is_known = key.casefold() in links and value in ({}, [{}])
                current = links[key.casefold()] if is_known else []
                if not is_known:
                    hint = suggestion(key, links) * (value in ({}, [{}]))
                    problem = f"unknown table {source.partition('#')[0].strip()}{hint}"
                    self.mistakes.append((line, f"{problem}; the tables are [within] and [between]"))
            elif current is top and key.casefold() in links and isinstance(value, dict):
                links[key.casefold()] += [(line, name, item) for name, item in value.items()]
            else:
                current.append((line, key, value))
        return top, links

    def counts(self, given: dict[str, tuple[int, Any]]) -> dict[str, Any]:
        before, found = len(self.mistakes), {}
        for key in given.keys() & {*COUNTS, "devices_per_node"}:
            line, value = given[key]
            is_digits = isinstance(value, str) and re.fullmatch(r"\s*\d{1,9}\s*", value)
            found[key] = int(value) if is_digits or (type(value) is float and value.is_integer()) else value
            if problem := problem_with("devices", found[key]):
                self.mistakes.append((line, key + problem.removeprefix("devices")))
        if len(self.mistakes) > before:
            return {}
        nodes, each = found.get("nodes", 1), found.get("devices_per_node")
        devices = found.get("devices", each and each * nodes)
        line = given.get("devices", given.get("devices_per_node", (1,)))[0]
        if devices is None:
            problem = "the file must say how many devices there are, as in devices = 8"
        elif each and each * nodes != devices:
            problem = f"devices is {devices}, but nodes times devices_per_node is {each * nodes}"
        elif devices % nodes:
            problem = f"{devices} devices can't be spread evenly over {nodes} nodes"
            problem += f"; for {devices} in each node, write devices_per_node = {devices}"
        else:
            problem = problem_with("devices", devices)
        if problem:
            self.mistakes.append((line, problem))
        return {"devices": devices, "nodes": nodes}

    def quantity(self, key: str, line: int, value: Any) -> Any:
        units, example, least, most = _KINDS[key.rpartition("_")[2]]
        advice, unit = f'as in {key} = "{example}"', ""
        if isinstance(value, str):
            parts = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(.*)", value, re.DOTALL)
            unit = "".join(parts[2].split()) if parts else ""
            if not parts or (unit and unit.casefold() not in units):
                self.mistakes.append((line, f"{key} must be a number and its unit, {advice}, not {value!r}"))
                return None
            value = float(parts[1]) * (_scale(unit, units) if unit else 1)
        if problem := problem_with(key, value):
            self.mistakes.append((line, problem))
        elif not unit and value and not least <= value <= most:
            self.mistakes.append((line, f"{key} = {value:g} seems to lack its unit; give one, {advice}"))
        return value


def _scale(unit: str, units: dict[str, float]) -> float:
    """Case counts only where it tells bits from bytes, as in Gb/s and GBps."""
    if re.fullmatch(r"[KMGTP]i?b/s", unit):
        return units[unit.casefold()] / 8
    return units[unit.casefold()] * (8 if unit.endswith("Bps") else 1)
