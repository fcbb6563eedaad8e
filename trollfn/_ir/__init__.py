"""The intermediate representation: programs, the tracer that makes them, and the forms that backends take."""
