"""The engines in Triton. They get every formula as a program, which `printing` turns into code."""
