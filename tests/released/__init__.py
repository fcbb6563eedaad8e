"""What users stored with a release must open in every later one."""

from pathlib import Path

DATA = Path(__file__).with_name("data")
