"""The engines for CPUs, compiled by LLVM. They get every formula as a program, which `instructions` turns into code."""
