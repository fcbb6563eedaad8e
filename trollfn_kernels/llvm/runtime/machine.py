"""Compiles LLVM IR to machine code with llvmlite."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from trollfn import _forks as forks
from trollfn_kernels.llvm.codegen.functions import Function
from trollfn_kernels.llvm.runtime import disk_cache, threads

# llvmlite holds this lock during every call into LLVM, whether it is trollfn that calls or another library.
forks.LOCKS.append(llvm.ffi.lib._lock)

_SPEED_LEVEL = 1
_COMPILER = (llvmlite.__version__, llvm.llvm_version_info, _SPEED_LEVEL)
_SHARED: list["Code"] = []  # Kernels hold the addresses of these, so they are never freed.


class Target(NamedTuple):
    triple: str
    processor: str
    features: str

    @property
    def lanes(self) -> int:
        """The number of lanes in a vector.

        LLVM splits a vector that is wider than a register, and the halves keep the pipeline full.
        """
        return 16 if "+avx512f" in self.features else 8


class Code(NamedTuple):
    """The addresses of compiled functions, which stay valid as long as `owner` lives."""

    addresses: list[int]
    owner: Any


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def assembly(functions: Sequence[Function]) -> str:
    """Returns the text of a module that holds `functions`."""
    declarations = {each: None for function in functions for each in function.declarations}
    return "\n".join([*declarations, *(each.text(f"function{index}") for index, each in enumerate(functions))])


def _machine_for(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(target.processor, target.features, jit=True)


@contextlib.contextmanager
def optimised(target: Target, text: str) -> Iterator[tuple[Any, Any]]:
    """Yields the optimised LLVM module, which is valid until the `with` block ends, and its target machine.

    A module must be freed before its context. The garbage collector keeps to no order, so both are freed here.
    """
    machine = _machine_for(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
        options.loop_unrolling = options.loop_vectorization = False  # The loops are in vectors already.
        with llvm.create_pass_builder(machine, options) as passes:
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            # The manager's `close` frees nothing, because one base class hides this method of the other.
            llvm.newpassmanagers.NewPassManager._dispose(manager)
            manager.detach()
        yield module, machine


def _object_code(target: Target, text: str) -> bytes:
    """Reads the machine code for a module from the disk cache, or compiles it and stores it there."""
    key, start = disk_cache.key_of(_COMPILER, target, text), time.perf_counter()
    if (code := disk_cache.read(key)) is None:
        with optimised(target, text) as (module, machine):
            code = bytes(machine.emit_object(module))
        lines, seconds = text.count("\n"), time.perf_counter() - start
        logging.getLogger("trollfn").info("Compiled a CPU kernel of %d instructions in %.2f s", lines, seconds)
        disk_cache.write(key, code)
    return code


def _loaded(target: Target, object_code: bytes, functions: int) -> Code:
    # An engine cannot be made without a module, so it gets an empty one.
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        machine = _machine_for(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.remove_module(module)
    with llvm.ObjectFileRef.from_data(object_code) as file:
        engine.add_object_file(file)
    engine.finalize_object()
    return Code([engine.get_function_address(f"function{index}") for index in range(functions)], engine)


def compiled(target: Target, functions: Sequence[Function]) -> Code:
    """Compiles `functions` on a thread that is shielded from interrupts.

    An interrupt inside llvmlite could leave its lock held, and LLVM itself would not notice one for seconds.
    """
    return threads.shielded(lambda: _loaded(target, _object_code(target, assembly(functions)), len(functions)))


def shared(target: Target, function: Function) -> str:
    """Compiles a function for kernels to call, and returns its symbol.

    An address differs in each process. The symbol depends only on the code, so its callers can be kept on disk.
    """
    symbol = f"trollfn_{disk_cache.key_of(target, assembly([function]))}"
    _SHARED.append(code := compiled(target, [function]))
    threads.shielded(lambda: llvm.add_symbol(symbol, code.addresses[0]))
    return symbol


def probe() -> None:
    """Raises an exception unless this process is allowed to generate machine code and run it."""
    threads.shielded(llvm.check_jit_execution)
    target = threads.shielded(host)
    compiled(target, [Function(0, target.lanes)])
