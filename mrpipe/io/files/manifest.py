"""The manifest, whose presence makes a folder a finished result. docs/output.md defines it."""

from __future__ import annotations

import json
import re
from typing import Any

from mrpipe.errors import ReadError
from mrpipe.io.files.places import Place
from mrpipe.text import show

MANIFEST = "_mrpipe_manifest.json"
DRAFTS = ".mrpipe-drafts"
VERSION = 1
PART = re.compile(r"part-\d{5,}\.(pickle|jsonl|csv|parquet)")

Manifest = dict[str, Any]


def damaged(folder: Place) -> ReadError:
    return ReadError(f"{folder / MANIFEST} is damaged. Remove the result and write it again.")


def load(folder: Place) -> Manifest:
    """The folder's manifest, which names nothing but parts."""
    with (folder / MANIFEST).open() as stream:
        data = stream.read()
    try:
        manifest: Manifest = json.loads(data)
        version = manifest["version"]
        sound = version != VERSION or all(
            PART.fullmatch(part["name"]) and part["bytes"] >= 0 for part in manifest["parts"]
        )
    except (ValueError, LookupError, TypeError):
        sound = False
    if not sound:
        raise damaged(folder)
    if version != VERSION:
        raise ReadError(
            f"{folder} has format version {show(version)}, and this mrpipe knows version "
            f"{VERSION}. Upgrade mrpipe."
        )
    return manifest


def refuse_unfinished(folder: Place) -> None:
    """Raise if a run began to write here and has not published a result."""
    if (folder / DRAFTS).exists() and not (folder / MANIFEST).exists():
        raise ReadError(
            f"{folder} is an unfinished output: its run is still going, or was killed. "
            "Wait for it, or run it again with overwrite=True."
        )


def verified(folder: Place) -> Manifest | None:
    """The manifest of a whole result, or `None` for a folder that mrpipe did not write."""
    refuse_unfinished(folder)
    if not (folder / MANIFEST).exists():
        return None
    manifest = load(folder)
    for part in manifest["parts"]:
        file = folder / part["name"]
        if not file.exists():
            raise ReadError(f"{file} is missing from its result. Restore it, or write it again.")
        if file.size() != part["bytes"]:
            raise ReadError(
                f"{file} is truncated or altered: it has {file.size()} bytes, and was written "
                f"with {part['bytes']}. Restore it, or write the result again."
            )
    return manifest
