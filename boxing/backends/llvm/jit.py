"""From LLVM's text to a function of this process. It needs llvmlite, the `fast` extra."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from boxing import disk_cache

OLDEST_LLVMLITE = 0, 45
_compiling = threading.Lock()


@cache
def available() -> bool:
    """An older llvmlite, such as an older numba brings, can't read our text."""
    if importlib.util.find_spec("llvmlite") is None:
        return False
    return tuple(map(int, re.findall(r"\d+", importlib.import_module("llvmlite").__version__))) >= OLDEST_LLVMLITE


class _Compiler:
    def __init__(self) -> None:
        llvm = self.llvm = importlib.import_module("llvmlite.binding")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
        # Elsewhere LLVM calls library functions for float16, and ends the process if they are missing.
        self.has_halves = features.get("f16c") or triple.startswith(("aarch64", "arm64"))
        self.machine = llvm.Target.from_triple(triple).create_target_machine(
            llvm.get_host_cpu_name(), features.flatten(), opt=2, jit=True
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        version = importlib.import_module("llvmlite").__version__
        self._target = f"{version} {triple} {llvm.get_host_cpu_name()} {features.flatten()}"
        self.addresses: dict[str, int] = {}

    def address_of(self, text: str) -> int:
        if text not in self.addresses:
            key = disk_cache.key_of(self._target, text)
            name = f"boxing_kernel_{key[:32]}"
            if (code := disk_cache.read(key)) is None:
                disk_cache.write(key, code := self._compiled(text, name))
            self.engine.add_object_file(self.llvm.ObjectFileRef.from_data(code))
            self.engine.finalize_object()
            self.addresses[text] = self.engine.get_function_address(name)
        return self.addresses[text]

    def _compiled(self, text: str, name: str) -> bytes:
        llvm = self.llvm
        module = llvm.parse_assembly(text.replace("@kernel", f"@{name}"))
        module.triple, module.data_layout = self.machine.triple, str(self.machine.target_data)
        module.verify()
        # The loops are written as vectors already. Only their variables need moving to registers.
        passes = llvm.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.run(
            module.get_function(name), llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options())
        )
        return bytes(self.machine.emit_object(module))


_compiler = cache(_Compiler)


def address_of(text: str) -> int:
    """The function stays there until the process ends."""
    with _compiling:
        return _compiler().address_of(text)


def add_symbol(name: str, address: int) -> None:
    """Let later texts call this function by name."""
    with _compiling:
        _compiler().llvm.add_symbol(name, address)


@cache
def function_of(text: str, count: int, may_raise: bool = False, result: Any = None) -> Callable[..., Any]:
    """A function of `count` addresses. One that may raise keeps the GIL, as only then does ctypes look for an error."""
    prototype = ctypes.PYFUNCTYPE if may_raise else ctypes.CFUNCTYPE
    return prototype(result, *[ctypes.c_void_p] * count)(address_of(text))


def fields(count: int, /, **types: str) -> str:
    """Text that names the addresses of `%table`'s words `%at-1`, `%at0` and so on, and loads its first words."""
    lines = [f"%at{index} = getelementptr i64, ptr %table, i64 {index}" for index in range(-1, count)]
    loads = [f"%{name} = load {kind}, ptr %at{index}" for index, (name, kind) in enumerate(types.items())]
    return "\n".join(lines + loads)


def can_run(text: str) -> bool:
    """Whether this processor has the instructions for it."""
    with _compiling:
        return "x half>" not in text or bool(_compiler().has_halves)
