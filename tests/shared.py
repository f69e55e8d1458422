"""Public data with published answers, which lives beside the checkout where it exists at all."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

GUTENBERG_TOP_TEN = [
    ("the", 29748), ("and", 23612), ("to", 16079), ("I", 14296), ("of", 13536),
    ("a", 13382), ("was", 8578), ("in", 8415), ("it", 7987), ("that", 7871),
]  # fmt: skip


def shared_data(name):
    """The folder of that data set. Skips the test where it is absent."""
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the public data set {name!r} is not beside this checkout")
    return folder
