"""From LLVM's text to a function of this process. It needs llvmlite, the `fast` extra."""

from __future__ import annotations

import ctypes
import importlib.util
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from boxing.ir import Array

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_compiling = threading.Lock()


@cache
def available() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


class _Compiler:
    def __init__(self) -> None:
        llvm = self.llvm = importlib.import_module("llvmlite.binding")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.features = llvm.get_host_cpu_features()
        self.machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), self.features.flatten(), opt=2, jit=True
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        self.functions: dict[str, Any] = {}

    def function(self, text: str) -> Any:
        if text not in self.functions:
            llvm, name = self.llvm, f"boxing_kernel_{len(self.functions)}"
            module = llvm.parse_assembly(text.replace("@kernel", f"@{name}"))
            module.verify()
            # The loops are written as vectors already. Only their variables need moving to registers.
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.run(
                module.get_function(name), llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options())
            )
            self.engine.add_module(module)
            self.engine.finalize_object()
            self.functions[text] = _Kernel(self.engine.get_function_address(name))
        return self.functions[text]


_compiler = cache(_Compiler)


def bound(text: str, addresses: list[int], owners: list[Array]) -> Callable[[], object] | None:
    """The function on a table of addresses, which keeps `owners` alive. None if this processor can't run it."""
    with _compiling:
        compiler = _compiler()
        if "x half>" in text and not compiler.features.get("f16c", True):
            return None
        function = compiler.function(text)
    table = (ctypes.c_void_p * len(addresses))(*addresses)
    call = partial(function, table)
    call.__dict__["owners"] = owners
    return call
