"""Turns LLVM text into object code, and links object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import llvmlite.binding as llvm

import assay.cache  # noqa: F401  (its lock comes first: a thread may use the store while it holds LOCK)
from assay.errors import InternalError
from assay.forks import hold_during_fork
from assay.target import Host, Target

# llvmlite holds this lock during each call into LLVM. A child forked while another thread had it
# would wait for ever, or find LLVM's data half changed.
LOCK = llvm.ffi.lib._lock._lock
hold_during_fork(LOCK)

# llvmlite loses 1.5 KB with each pass builder. One for good would slow down: each run adds a callback.
_RUNS_OF_A_BUILDER, _runs = 64, itertools.count()

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _leaves_unlocked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """llvmlite takes and releases its lock in Python, so Ctrl-C can leave it held and stop other threads."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        was_held = LOCK._is_owned()
        try:
            return function(*args, **kwargs)
        finally:
            while not was_held and LOCK._is_owned():
                LOCK.release()

    return call


@functools.cache
def host() -> Host:
    try:
        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM can't read them on every system
        features = frozenset()
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


@functools.cache
def _machine(target: Target, optimise: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if target.triple.startswith("nvptx"):
        llvm.set_option("assay", "-nvptx-short-ptr")  # 32-bit addresses in shared memory
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2 if optimise else 0, reloc="pic", codemodel="small"
    )


@contextmanager
def _module(text: str, target: Target, optimise: bool = True) -> Iterator[llvm.ModuleRef]:
    """A verified module in a context of its own, so that its types and constants are freed with it."""
    machine = _machine(target, optimise)
    with LOCK, llvm.create_context() as context:
        try:
            module = llvm.parse_assembly(text, context)
        except RuntimeError as cause:
            raise InternalError(f"LLVM can't read the generated code: {cause}") from None
        with module:
            try:
                module.verify()  # code generation aborts the process on an invalid module
            except RuntimeError as cause:
                raise InternalError(f"LLVM's verifier refused the generated code: {cause}") from None
            module.data_layout = str(machine.target_data)
            if optimise:
                _passes(target.is_gpu).run(module, _builder(target, next(_runs) // _RUNS_OF_A_BUILDER))
            yield module


@functools.lru_cache(maxsize=4)
def _builder(target: Target, generation: int) -> llvm.PassBuilder:
    return llvm.create_pass_builder(_machine(target, True), llvm.create_pipeline_tuning_options())


@functools.cache  # llvmlite never frees one
def _passes(is_gpu: bool) -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables become registers
    if is_gpu:
        _add_gpu_passes(passes)
    passes.add_dead_code_elimination_pass()
    return passes


def _add_gpu_passes(passes: llvm.ModulePassManager) -> None:
    """A thread does its own index arithmetic, so it pays to narrow that and to fold it into addresses.

    The whole of -O2 takes twice as long, and gives loops a form that ptxas does not unroll.
    """
    passes.add_always_inliner_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    # AMD's code copies every accumulator in each turn of a loop that is left from its middle.
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()


@_leaves_unlocked
def object_code(text: str, target: Target, *, optimise: bool = True) -> bytes:
    """`optimise=False` compiles several times sooner, for code that runs once in a call.

    For a GPU it is what the driver loads: PTX, or a linked AMD code object.
    """
    if target.triple.startswith("nvptx"):
        return assembly(text, target).encode()
    with _module(text, target, optimise) as module:
        code = bytes(_machine(target, optimise).emit_object(module))
    if target.is_gpu:
        from assay.llvm.code_object import linked

        return linked(code)
    return code


@_leaves_unlocked
def assembly(text: str, target: Target) -> str:
    with _module(text, target) as module:
        return str(_machine(target, True).emit_assembly(module))


class Library:
    """Linked code. It is unmapped when this object dies, so keep it for as long as an address is in use."""

    @_leaves_unlocked
    def __init__(
        self, objects: Sequence[bytes], exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        # JITLink maps an object in one piece. The older linker maps each section apart, and aborts the
        # process if a huge array lies between two of them.
        self._engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            self._code = builder.link(self._engine, "assay")
        except RuntimeError as cause:
            raise InternalError(f"the generated code does not link: {cause}") from None

    def __getitem__(self, name: str) -> int:
        return int(self._code[name])

    @_leaves_unlocked
    def __del__(self) -> None:
        # The code must go before the engine that owns it.
        for part in ("_code", "_engine"):
            if hasattr(self, part):
                getattr(self, part).close()
