"""`InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay import config
from assay.onnx.interface import ModelMetadata, NodeArg
from assay.onnx.options import RunOptions, SessionOptions
from assay.onnx.runner import steps_taken
from assay.onnx.segment import Segment, Settings
from assay.onnx.source import Source
from assay.onnx.values import map_tensors
from assay.report import Report, report_compiled
from assay.report.report import HostCall


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        check: str | None = None,
        tune: bool = False,
        strict: bool = False,
    ) -> None:
        name = "the model" if isinstance(path_or_bytes, bytes) else os.path.basename(path_or_bytes)
        self._settings = Settings(name, config.check_mode(check), bool(tune), bool(strict))
        given = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._source = Source(given, self._settings)
        self._interface = self._source.interface

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._interface.metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        feed = {name: map_tensors(_dense, x) for name, x in input_feed.items()}
        outputs = tuple(output_names or (x.name for x in self._interface.outputs))
        overridden = frozenset(x.name for x in self._interface.overridable if x.name in feed)
        return self._source.runner(outputs, overridden).run(feed)

    def explain(self, input_feed: Mapping[str, Any]) -> Report:
        """The kernels and host calls that serve this feed. It runs the model, as they may depend on data."""
        with steps_taken() as steps:
            self.run(None, input_feed)
        report = Report(self._settings.name)
        for step in dict.fromkeys(steps):
            if not isinstance(step, Segment):
                if step.host_call:
                    report.host_calls.append(
                        HostCall(step.node.title, step.host_call, str(step.node.location))
                    )
            elif compiled := step.compiled:
                verdict = compiled.checked.verdict if compiled.checked else compiled.verdict
                part = report_compiled(report.name, compiled.build, [verdict] if verdict else [])
                report = replace(
                    part,
                    kernels=report.kernels + part.kernels,
                    host_calls=report.host_calls + part.host_calls,
                    program_checks=report.program_checks + part.program_checks,
                    arena_bytes=max(report.arena_bytes, part.arena_bytes),
                )
        return report


def _dense(item: Any) -> Any:
    return item if isinstance(item, dict) else np.require(item, requirements=("C", "A"))
