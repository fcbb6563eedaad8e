"""From written functions to machine code."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from trollfn_kernels.llvm.functions import Function


class Target(NamedTuple):
    triple: str
    processor: str
    features: str

    @property
    def lanes(self) -> int:
        """LLVM splits a vector that is wider than a register, and the halves keep the pipeline full."""
        return 16 if "+avx512f" in self.features else 8


class Code(NamedTuple):
    """The addresses are good for as long as the `owner` lives."""

    addresses: list[int]
    owner: Any


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def optimised(target: Target, functions: Sequence[Function]) -> tuple[Any, Any]:
    """LLVM's module and its target machine."""
    declarations = {each: None for function in functions for each in function.declarations}
    texts = [function.text(f"function{index}") for index, function in enumerate(functions)]
    module = llvm.parse_assembly("\n".join([*declarations, *texts]), llvm.create_context())
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.processor, target.features, jit=True)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = False  # The loops are in vectors already.
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module, machine


def compiled(target: Target, functions: Sequence[Function]) -> Code:
    engine = llvm.create_mcjit_compiler(*optimised(target, functions))
    engine.finalize_object()
    return Code([engine.get_function_address(f"function{index}") for index in range(len(functions))], engine)


def probe() -> None:
    """Raises unless this process may make code and run it."""
    llvm.check_jit_execution()
    compiled(host(), [Function(0, host().lanes)])
