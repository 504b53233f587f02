"""`InferenceSession`."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from assay import config
from assay.errors import error
from assay.onnx import draws
from assay.onnx.feeds import Feeds, unknown_name
from assay.onnx.interface import ModelMetadata, NodeArg
from assay.onnx.options import RunOptions, SessionOptions
from assay.onnx.providers import chosen_device, opened, providers_of
from assay.onnx.settings import Settings
from assay.onnx.source import Source

if TYPE_CHECKING:
    from assay.report import Report


class InferenceSession:
    """A model from a path or from bytes, which is compiled in its first run.

    `check`, `tune`, `strict` and `device` are as for `assay.jit`. Without a `device`, `providers` decides.
    """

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
        device: str | None = None,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
    ) -> None:
        given = _model_given(path_or_bytes)
        self._options = SessionOptions() if sess_options is None else sess_options
        self._device = chosen_device(providers, provider_options) if device is None else opened(device)
        self._name = "the model" if isinstance(given, bytes) else os.path.basename(given)
        if not isinstance(tune, int | np.bool_):
            raise error(TypeError, f"InferenceSession: tune must be True or False, not {tune!r}")
        if check not in (None, "first", "always", "off"):
            raise error(
                ValueError, f"InferenceSession: check must be 'first', 'always' or 'off', not {check!r}"
            )
        options = config.check_mode(check), bool(tune), bool(strict), _thread_count(self._options)
        self._source = Source(given, Settings(self._name, *options, self._device))
        self._interface = self._source.interface
        self._streams: draws.Streams = {}
        self._feeds = Feeds(self._interface)
        self._outputs = tuple(x.name for x in self._interface.outputs)
        self._output_set = frozenset(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. Several threads may call it at once."""
        outputs = self._outputs if output_names is None else self._wanted(output_names)
        feed, overridden = self._feeds.checked(input_feed)
        if run_options is not None and getattr(run_options, "terminate", False):
            raise error(RuntimeError, "run: it was not begun, since run_options.terminate is set")
        draws.current.streams = self._streams
        if outputs is self._outputs:
            return self._source.runner(outputs, overridden).run(feed)
        # In the model's order, so that another order compiles nothing more.
        needed = tuple(name for name in self._outputs if name in outputs)
        results = dict(zip(needed, self._source.runner(needed, overridden).run(feed), strict=True))
        return [results[name] for name in outputs]

    def explain(self, input_feed: Mapping[str, Any], *, timed: bool = False) -> Report:
        """The kernels and host calls that serve this feed. It runs the model, as they may depend on data.

        With `timed` it runs it for half a second more, and gives each kernel its `seconds`.
        """
        from assay.onnx.explaining import explain_run

        return explain_run(self._name, lambda: self.run(None, input_feed), timed)

    def get_inputs(self) -> list[NodeArg]:
        return copy.deepcopy(list(self._interface.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return copy.deepcopy(list(self._interface.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return copy.deepcopy(list(self._interface.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._interface.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(providers_of(self._device))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return providers_of(self._device)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Later runs compile anew if that changes the device."""
        if providers:
            self._device = chosen_device(providers, provider_options)
            self._source.move_to(self._device)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def _wanted(self, names: Sequence[str]) -> tuple[str, ...]:
        if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
            problem = f"output_names must be None or a list of names, not a {type(names).__name__}"
            raise error(TypeError, f"run: {problem}; the feed comes second")
        wanted = tuple(names)
        for name in wanted:
            if not isinstance(name, str) or name not in self._output_set:
                raise unknown_name("output", name, self._outputs)
        return self._outputs if wanted in ((), self._outputs) else wanted


def _model_given(given: Any) -> str | bytes:
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    advice = "; call its SerializeToString()" if hasattr(given, "SerializeToString") else ""
    raise error(
        TypeError, f"InferenceSession: expected a path or bytes, not a {type(given).__name__}{advice}"
    )


def _thread_count(options: Any) -> int:
    """ONNX Runtime's own options will do too."""
    if not hasattr(options, "intra_op_num_threads"):
        problem = f"sess_options must be a SessionOptions, not a {type(options).__name__}"
        raise error(TypeError, f"InferenceSession: {problem}; give providers by keyword")
    count = options.intra_op_num_threads
    if not isinstance(count, int | np.integer) or count < 0:
        raise error(ValueError, f"intra_op_num_threads must be 0 (all cores) or more, not {count!r}")
    return int(count)
