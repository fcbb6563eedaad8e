"""Find a spike in a file, a piece at a time. Memory holds one piece, however long the file is."""

import tempfile
from collections.abc import Iterator
from typing import BinaryIO

import torch

import trollfn

PIECE, PIECES, SPIKE = 250_000, 40, 7_500_001
device = "cuda" if torch.cuda.is_available() else "cpu"


def record(file: BinaryIO) -> None:
    """Noise about a level that drifts far further than the one spike reaches."""
    for start in range(0, PIECE * PIECES, PIECE):
        position = torch.arange(start, start + PIECE)
        file.write((position / 10_000 + torch.randn(PIECE) + 15 * (position == SPIKE)).numpy().tobytes())


def pieces(file: BinaryIO) -> Iterator[torch.Tensor]:
    while data := file.read(4 * PIECE):
        yield torch.frombuffer(bytearray(data), dtype=torch.float32).to(device)


with tempfile.TemporaryFile() as file:
    record(file)
    file.seek(0)
    state, seen = None, 0
    for piece in pieces(file):
        score, state = trollfn.stream(trollfn.rolling_zscore, piece, state=state, window=1000)
        for offset in (score.abs() > 8).nonzero().flatten().tolist():
            print(f"spike at {seen + offset:,}")
        seen += len(piece)
print(f"read {seen:,} values")
