"""A model's file or bytes, and the runners that have been made of it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from assay.onnx.history import History
from assay.onnx.interface import Interface
from assay.onnx.origin import Origin, Part
from assay.onnx.runner import Runner
from assay.onnx.settings import Settings

_MOST_RUNNERS = 64  # each choice of outputs and of overridden inputs has one


class _Outermost(Runner):
    _origin: Origin

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        try:
            return Runner.run(self, feed)
        finally:
            if self._origin.is_untidy:
                self._origin.tidy()


class Source:
    def __init__(self, path_or_bytes: str | bytes, settings: Settings) -> None:
        """Raises if the model is damaged, or has an unknown op."""
        self._origin, self._settings = Origin(path_or_bytes, settings.name), settings
        self.interface: Interface = self._origin.interface
        self._runners: dict[tuple[tuple[str, ...], frozenset[str]], Runner] = {}

    def move_to(self, device: str) -> None:
        if device != self._settings.device:
            self._settings, self._runners = replace(self._settings, device=device), {}

    def runner(self, outputs: tuple[str, ...], overridden: frozenset[str]) -> Runner:
        """`overridden` names the initializers that the feed replaces."""
        if runner := self._runners.get((outputs, overridden)):
            return runner
        dynamic: dict[Hashable, dict[int, str | None]] = {
            x.name: {axis: size for axis, size in enumerate(x.shape) if not isinstance(size, int)}
            for x in self.interface.inputs
        }
        for oldest in list(self._runners)[: 1 - _MOST_RUNNERS]:
            self._runners.pop(oldest, None)
        runner = _Outermost(
            self._origin, Part(outputs, overridden), outputs, self._settings, History(dynamic)
        )
        return self._runners.setdefault((outputs, overridden), runner)
