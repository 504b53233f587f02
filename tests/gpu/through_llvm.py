"""Runs a GPU's LLVM module on this CPU, as it stands after LLVM's passes.

The simulator proves the loop IR. This proves the step from there to LLVM: the text keeps all but its address
spaces and scopes, and through_llvm.c supplies the intrinsics.
"""

import ctypes
import functools
import pickle
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from assay.devices.device import DeviceFault
from assay.devices.simulator import Simulator
from assay.llvm import machine
from assay.llvm.instructions import type_text
from assay.llvm.module import module_text
from assay.target import choose_target

_ONLY_FOR_GPUS = (
    r'^target .*|^!nvvm.*| ?,? addrspace\(\d\)| syncscope\("\w+"\)|\b(ptx_kernel|amdgpu_kernel|immarg)\b'
    r'| "target-\w+"="[^"]*"'
)


@functools.cache
def _intrinsics():
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_suffix(".c"), Path(folder, "intrinsics.so")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", path], check=True)
        library = ctypes.CDLL(str(path))
    library.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 3
    return library


def _entry(function):
    """A function that takes the kernel's arguments in an array."""
    types = [type_text(type._replace(space="main")) for type in function.parameters]
    lines = [f"define void @start_{function.name}(ptr %words) {{"]
    for i, type in enumerate(types):
        lines += [f"%p{i} = getelementptr i64, ptr %words, i64 {i}", f"%a{i} = load {type}, ptr %p{i}"]
    arguments = ", ".join(f"{type} %a{i}" for i, type in enumerate(types))
    return "\n".join([*lines, f"call void @{function.name}({arguments})", "ret void", "}", ""])


class ThroughLlvm(Simulator):
    """A device with the simulator's memory."""

    def compile(self, functions):
        target, cpu = self.target, choose_target(machine.host())
        with machine._module(module_text(functions, target), target) as module:
            text = re.sub(_ONLY_FOR_GPUS, "", str(module), flags=re.MULTILINE)
        text = text.replace("addrspacecast", "bitcast")
        text = re.sub(r"@llvm\.((?:nvvm|amdgcn)[\w.]+)", lambda name: "@" + name[1].replace(".", "_"), text)
        intrinsics = set(re.findall(r"@((?:nvvm|amdgcn)_\w+)", text))
        code = machine.object_code(text + "".join(map(_entry, functions)), cpu)
        return pickle.dumps((code, [f"start_{function.name}" for function in functions], intrinsics))

    def load(self, code):
        return _Module(*pickle.loads(code), self.target.warp)


class _Module:
    def __init__(self, code, entries, intrinsics, warp):
        imports = {name: ctypes.cast(_intrinsics()[name], ctypes.c_void_p).value for name in intrinsics}
        self.library, self.warp = machine.Library([code], entries, imports), warp

    def launch(self, name, blocks, threads, arguments):
        words = np.array([*arguments, 0], np.int64)
        if _intrinsics().launch(self.library[f"start_{name}"], words.ctypes.data, blocks, threads, self.warp):
            raise DeviceFault(f"threads of {name} wait for ever")


def lowered(b):
    """The builder's kernel as a function of its blocks and arguments. Arrays are used in place."""
    device, function = ThroughLlvm(b.target), b.function
    module = device.load(device.compile([function]))

    def run(blocks, *arguments):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
        module.launch(function.name, blocks, function.threads, words)

    return run
