"""Calls AArch64 functions in a process under qemu, on copies of this process's arrays."""

import ctypes
import mmap
import os
import select
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from assay.config import MAX_THREADS
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.runtime.threads import PARALLEL_FOR, PoolState, parallel_for
from assay.target import TARGETS

NEON = TARGETS["neon"]
QEMU, LINKER, NM = "qemu-aarch64", "aarch64-linux-gnu-ld", "aarch64-linux-gnu-nm"
SYSTEM_ROOT = Path("/usr/aarch64-linux-gnu")
LIBC, LIBM = SYSTEM_ROOT / "lib/libc.so.6", SYSTEM_ROOT / "lib/libm.so.6"

_CPU = "cortex-a53"  # plain ARMv8.0, so that any later instruction is illegal
_SHARED_BYTES = 1 << 30  # only the pages that are touched take memory
_MOST_SECONDS = 120

# Sends two addresses. Then, until its input ends, reads a function and six words, and sends the result.
_SERVER = f"""
target triple = "{NEON.triple}"
@first = global [2 x ptr] [ptr @mmap, ptr @dlsym]

define void @_start() {{
entry:
  %request = alloca [7 x i64]
  call i64 @write(i32 1, ptr @first, i64 16)
  br label %wait
wait:
  %size = call i64 @read(i32 0, ptr %request, i64 56)
  %whole = icmp eq i64 %size, 56
  br i1 %whole, label %serve, label %end
serve:
  %function = load ptr, ptr %request
  %rest = getelementptr i64, ptr %request, i64 1
  %words = load [6 x i64], ptr %rest
  %result = call i64 %function([6 x i64] %words)
  store i64 %result, ptr %request
  call i64 @write(i32 1, ptr %request, i64 8)
  br label %wait
end:
  call void @_exit(i32 0)
  unreachable
}}

declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)
declare void @_exit(i32)
declare void @mmap()
declare void @dlsym()
"""


def missing_tools():
    programs = [name for name in (QEMU, LINKER, NM) if not shutil.which(name)]
    return programs + [str(path) for path in (LIBC, LIBM) if not path.exists()]


class Emulator:
    def __init__(self, folder, cpu=_CPU):
        self.folder, self.files = folder, 0
        loader = "/lib/ld-linux-aarch64.so.1"
        server = self._link([object_code(_SERVER, NEON)], "-pie", "--dynamic-linker", loader)
        with (folder / "memory").open("w+b") as file:
            file.truncate(_SHARED_BYTES)
            self._memory = np.frombuffer(mmap.mmap(file.fileno(), _SHARED_BYTES), np.uint8)
            self._process = subprocess.Popen(
                [QEMU, "-cpu", cpu, "-L", SYSTEM_ROOT, server],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                cwd=folder,
                pass_fds=[file.fileno()],
            )
            map_file, self._find = self._receive(), self._receive()
            access = mmap.PROT_READ | mmap.PROT_WRITE
            self._base = self.call(map_file, 0, _SHARED_BYTES, access, mmap.MAP_SHARED, file.fileno(), 0)
        self._used = 0

    def close(self):
        self._process.kill()
        self._process.communicate()
        (self.folder / "memory").unlink()

    def _receive(self):
        if not select.select([self._process.stdout], [], [], _MOST_SECONDS)[0]:
            self._process.kill()
        if not (word := self._process.stdout.read(8)):
            raise RuntimeError(f"the emulated process ended with status {self._process.wait()}")
        return struct.unpack("q", word)[0]

    def call(self, function, *words):
        self._process.stdin.write(struct.pack("7q", function, *words, *[0] * (6 - len(words))))
        return self._receive()

    @contextmanager
    def lend(self, *arrays):
        """Gives the addresses of copies of contiguous arrays, and afterwards takes back what has changed."""
        before, starts = self._used, []
        originals = [array.reshape(-1).view(np.uint8) for array in arrays]
        for data in originals:
            starts.append(self._used + (data.ctypes.data - self._used) % mmap.PAGESIZE)  # as it was aligned
            self._used = starts[-1] + len(data)
            self._memory[starts[-1] : self._used] = data
        try:
            yield [self._base + start for start in starts]
        finally:
            self._used = before
        for data, start in zip(originals, starts, strict=True):
            if not np.array_equal(data, copy := self._memory[start : start + len(data)]):
                data[:] = copy

    def _call_with_text(self, function, *arguments):
        texts = [np.frombuffer(os.fsencode(x) + b"\0", np.uint8) for x in arguments if not isinstance(x, int)]
        with self.lend(*texts) as addresses:
            return self.call(function, *(x if isinstance(x, int) else addresses.pop(0) for x in arguments))

    def _write(self, code):
        self.files += 1
        path = self.folder / f"{self.files}.o"
        path.write_bytes(code)
        return path

    def _link(self, objects, *options):
        paths = list(map(self._write, objects))
        result = self.folder / f"{self.files}.elf"
        command = [LINKER, *options, "-z", "defs", "-rpath-link", LIBC.parent, "-o", result]
        subprocess.run([*command, *paths, LIBM, LIBC], check=True)
        return result

    def library(self, objects):
        """Links and loads object code. Gives a dict-like from a name to its emulated address."""
        path = self._link(objects, "-shared", "-Bsymbolic")
        handle = self._call_with_text(self._address(0, "dlopen"), path, os.RTLD_NOW)
        assert handle, f"{path} does not load"
        return _Symbols(lambda name: self._address(handle, name))

    def _address(self, handle, name):
        address = self._call_with_text(self._find, handle, name)
        assert address, f"{name} is not defined"
        return address

    def symbols(self, path_or_code, *options):
        path = path_or_code if isinstance(path_or_code, Path) else self._write(path_or_code)
        listing = subprocess.run([NM, "-j", *options, path], check=True, capture_output=True, text=True)
        return {name.partition("@")[0] for name in listing.stdout.split()}

    def run_calls(self, address_of, calls, regions, pool=None):
        """As `run_here` does for the kernel check, or else on a `thread_pool`."""
        with self.lend(*regions) as starts:
            for call in calls:
                words = [x if isinstance(x, int) else starts[x[0]] + x[1] for x in call.arguments]
                function = address_of(call.function)
                with self.lend(np.array(words, np.int64)) as (arguments,):
                    if pool:
                        assert self.call(pool, function, arguments, call.tasks, MAX_THREADS) == 0
                    else:
                        for task in reversed(range(call.tasks)):
                            self.call(function, arguments, task, task % 2)

    def thread_pool(self, threads):
        """The address of the runtime's `parallel_for`, with a new pool."""
        words = ", ".join(f"i64 {word}" for word in PoolState(threads)._words)
        state = f"@{PoolState.symbol} = global [{words.count('i64')} x i64] [{words}], align 128"
        pool = object_code(module_text([parallel_for(NEON)], NEON), NEON, optimise=False)
        return self.library([pool, object_code(state, NEON)])[PARALLEL_FOR.name]


class _Symbols(dict):
    def __init__(self, find):
        self.find = find

    def __missing__(self, name):
        return self.setdefault(name, self.find(name))


def bytes_at(start, size):
    return np.frombuffer((ctypes.c_char * size).from_address(start), np.uint8)
