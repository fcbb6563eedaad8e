"""The private names of torch's that trollfn relies on."""

import re
from pathlib import Path

from tests.support.processes import run_python
from trollfn._torch_names import NAMES


def test_the_list_is_whole():
    paths = (Path(__file__).parents[2] / "trollfn").rglob("*.py")
    source = "".join(path.read_text() for path in paths if path.stem != "_torch_names")
    imported = " ".join(re.findall(r"^from torch\S* import .*", source, re.MULTILINE))
    dotted = " ".join(re.findall(r"\b(?:torch|forward_ad|profiler|functorch|pytree)\.[\w.]+", source))
    used = set(re.findall(r"\b_[a-zA-Z]\w*", f"{imported} {dotted}")) | set(re.findall(r"pytree\.(tree_\w+)", source))
    used |= set(re.findall(r"\.(_version)\b", source))
    listed = {part for name in NAMES for part in name.split(".") if part.startswith(("_", "tree_"))}
    assert used == listed


def test_a_torch_that_lacks_one_gets_a_clear_message():
    code = "import torch; del torch._C._dispatch_keys\ntry: import trollfn\nexcept ImportError as error: print(error)"
    assert re.match(r"trollfn needs torch._C._dispatch_keys, which torch \S+ does not have", run_python("-c", code))
