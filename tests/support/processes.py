"""Running code in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def run_python(*arguments):
    """What Python prints for these arguments, outside Triton's interpreter. It must succeed."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
