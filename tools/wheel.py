"""hatchling's hook that puts the build contexts and the set-up into a wheel, as monok8s_pulumi/_source."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DIRECTORIES = ("image", "initramfs", "kernel", "node-runtime", "tools", "vpp")
FILES = (".dockerignore", "__main__.py", "build.env", "configs/cluster.env.default")
# As in .dockerignore.
_LITTER = shutil.ignore_patterns("__pycache__", ".*", "*~")


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Through a copy, since hatchling would leave out of the package `monok8s` whatever it also ships as data.
        self._copy = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root, copy = Path(self.root), Path(self._copy.name)
        for name in DIRECTORIES:
            shutil.copytree(root / name, copy / name, symlinks=True, ignore=_LITTER)
        if link := next((path for path in copy.rglob("*") if path.is_symlink()), None):
            raise ValueError(f"{link.relative_to(copy)} is a link, which a wheel cannot hold; make it a file")
        for name in FILES:
            (copy / name).parent.mkdir(exist_ok=True)
            shutil.copy(root / name, copy / name)
        build_data["force_include"][str(copy)] = "monok8s_pulumi/_source"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._copy.cleanup()
