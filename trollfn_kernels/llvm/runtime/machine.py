"""Compiles LLVM IR to machine code with llvmlite."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from trollfn import _forks as forks
from trollfn_kernels.llvm.codegen.functions import Function
from trollfn_kernels.llvm.runtime import threads

# llvmlite holds this lock during every call into LLVM, whether it is trollfn that calls or another library.
forks.LOCKS.append(llvm.ffi.lib._lock)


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


@contextlib.contextmanager
def optimised(target: Target, functions: Sequence[Function]) -> Iterator[tuple[Any, Any]]:
    """Yields the optimised LLVM module, which is valid until the `with` block ends, and its target machine.

    A module must be freed before its context. The garbage collector keeps to no order, so both are freed here.
    """
    declarations = {each: None for function in functions for each in function.declarations}
    texts = [function.text(f"function{index}") for index, function in enumerate(functions)]
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.processor, target.features, jit=True)
    with llvm.create_context() as context, llvm.parse_assembly("\n".join([*declarations, *texts]), context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = False  # The loops are in vectors already.
        with llvm.create_pass_builder(machine, options) as passes:
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            # The manager's `close` frees nothing, because one base class hides this method of the other.
            llvm.newpassmanagers.NewPassManager._dispose(manager)
            manager.detach()
        yield module, machine


def _compiled(target: Target, functions: Sequence[Function]) -> Code:
    with optimised(target, functions) as (module, machine):
        engine = llvm.create_mcjit_compiler(module, machine)
        try:
            engine.finalize_object()
            return Code([engine.get_function_address(f"function{index}") for index in range(len(functions))], engine)
        finally:
            engine.remove_module(module)  # The engine keeps the machine code, which no longer needs the module.


def compiled(target: Target, functions: Sequence[Function]) -> Code:
    """Compiles `functions` on a thread that is shielded from interrupts.

    An interrupt inside llvmlite could leave its lock held, and LLVM itself would not notice one for seconds.
    """
    start, code = time.perf_counter(), threads.shielded(lambda: _compiled(target, functions))
    lines, seconds = sum(len(each.lines) for each in functions), time.perf_counter() - start
    logging.getLogger("trollfn").info("Compiled a CPU kernel of %d instructions in %.2f s", lines, seconds)
    return code


def probe() -> None:
    """Raises an exception unless this process is allowed to generate machine code and run it."""
    threads.shielded(llvm.check_jit_execution)
    target = threads.shielded(host)
    compiled(target, [Function(0, target.lanes)])
