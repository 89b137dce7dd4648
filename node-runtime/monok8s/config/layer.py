"""Lays files over those of the release in /etc, and brings the release's back. The next boot does that by itself."""

import shutil
from pathlib import Path
from urllib.parse import quote, unquote

from monok8s.base import files, paths
from monok8s.config.rendering import File


class Layer:
    """The files of one section. No two layers have a path in common."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _record(self, path: Path) -> Path:
        """A directory, with the release's file in it if there was one."""
        return paths.RUN / "replaced" / self._name / quote(str(path), safe="")

    def _laid(self) -> list[Path]:
        return [Path(unquote(record.name)) for record in (paths.RUN / "replaced" / self._name).glob("[!.]*")]

    def original(self, path: Path) -> str:
        source = self._record(path) / "original" if self._record(path).exists() else path
        return source.read_text() if source.exists() else ""

    def _keep(self, path: Path) -> None:
        if not (record := self._record(path)).exists():
            scratch = record.with_name(".new")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(mode=0o700, parents=True)
            if path.is_symlink() or path.is_file():
                shutil.copy2(path, scratch / "original", follow_symlinks=False)
            scratch.rename(record)

    def _restore(self, path: Path) -> None:
        original = self._record(path) / "original"
        if original.is_symlink():
            path.unlink(missing_ok=True)
            path.symlink_to(original.readlink())
        elif original.exists():
            files.write_chunks(path, [original.read_bytes()], original.stat().st_mode & 0o7777)
        else:
            File(path, None).put()
        shutil.rmtree(self._record(path))

    def put(self, wanted: list[File]) -> bool:
        """Makes these its only files. Returns whether any has changed."""
        gone = set(self._laid()) - {file.path for file in wanted}
        for path in gone:
            self._restore(path)
        for file in wanted:
            self._keep(file.path)
        return any([*(file.put() for file in wanted), gone])
