"""The CPU kernels, compiled by LLVM.

A kernel receives each formula as a program of `trollfn._ir`, which `codegen.instructions` lowers to LLVM IR.
"""
