"""A model's file or bytes, and the runners that have been made of it."""

from __future__ import annotations

from assay.onnx.history import History
from assay.onnx.interface import Interface
from assay.onnx.plan import Plan
from assay.onnx.reading import read_model
from assay.onnx.runner import Runner
from assay.onnx.segment import Settings


class Source:
    def __init__(self, path_or_bytes: str | bytes, settings: Settings) -> None:
        """Raises if the model is damaged, or has an unknown op."""
        self._model, self._settings = read_model(path_or_bytes), settings
        self.interface: Interface = self._model.interface
        self._runners: dict[tuple[tuple[str, ...], frozenset[str]], Runner] = {}

    def runner(self, outputs: tuple[str, ...], overridden: frozenset[str]) -> Runner:
        """`overridden` names the initializers that the feed replaces."""
        if (outputs, overridden) not in self._runners:
            plan = Plan(self._model.graph, outputs, overridden=overridden)
            dynamic = {
                x.name: [axis for axis, size in enumerate(x.shape) if not isinstance(size, int)]
                for x in self.interface.inputs
            }
            self._runners.setdefault((outputs, overridden), Runner(plan, self._settings, History(dynamic)))
        return self._runners[outputs, overridden]
