"""ONNX Runtime's options. docs/onnx.md says which of them have an effect."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from assay.errors import error

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise error(RuntimeError, f"the options have no config entry {key!r}")
    return entries[key]


def _refuse(method: str, advice: str) -> NoReturn:
    raise error(NotImplementedError, f"SessionOptions.{method} is not supported; {advice}")


# With slots, a misspelt option is an error.
@dataclass(slots=True, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Needless: the first sizes that a session meets are constants of its code anyway."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    # To ignore these would change the answers.

    def add_initializer(self, *args: Any) -> NoReturn:
        _refuse("add_initializer", "put the tensor in the model, or in the feed if it is also an input")

    def add_external_initializers(self, *args: Any) -> NoReturn:
        _refuse("add_external_initializers", "keep external data in files beside the model")

    def register_custom_ops_library(self, *args: Any) -> NoReturn:
        _refuse("register_custom_ops_library", "such a library runs only in ONNX Runtime")


@dataclass(slots=True, kw_only=True)
class RunOptions:
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Assay keeps no log; it warns through `warnings`."""
