"""Checks for your own tests."""

from trollfn._testing.laws import assert_lawful
from trollfn._testing.streams import assert_streams

__all__ = ["assert_lawful", "assert_streams"]
