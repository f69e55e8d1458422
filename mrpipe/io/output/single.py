"""All-or-nothing output to one file. The caller joins the parts, and one step replaces the file."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from mrpipe.errors import WriteError
from mrpipe.io.files.manifest import DRAFTS
from mrpipe.io.files.places import Place, Remote
from mrpipe.io.output import storage
from mrpipe.io.output.draft import Output, StagedDraft
from mrpipe.io.output.parts import Staged


class FileDraft(StagedDraft):
    def __init__(self, output: Output) -> None:
        file = output.target
        if not file.basename or (file.exists() and not _is_file(file)):
            raise WriteError(f"{file} is a folder or a device, and single=True writes a file.")
        # A link stays, and the file that it leads to is replaced.
        self.file = (
            file if isinstance(file, Remote) else Place(file.name, os.path.realpath(file.path))
        )
        super().__init__(output, self.file.parent / f".{self.file.basename}{DRAFTS}", codec=None)

    def check(self) -> list[str]:
        if self.file.exists() and not self.output.overwrite:
            raise WriteError(
                f"{self.file} exists. Name another file, or pass overwrite=True to replace it."
            )
        return []

    def publish(self, files: Sequence[Staged]) -> None:
        if len(files) != 1 or self.output.codec:
            files = self.parts.merge(files, self.output.codec)
        staged = self.staging / files[0].name
        self.in_order(self.check)
        if not isinstance(self.file, Remote) and self.file.exists():
            shutil.copymode(self.file.path, staged.path)  # A private file stays private.
        self.in_order(storage.publish, staged, self.file)
        storage.sync(self.file.parent)


def _is_file(where: Place) -> bool:
    return where.size() is not None if isinstance(where, Remote) else os.path.isfile(where.path)
