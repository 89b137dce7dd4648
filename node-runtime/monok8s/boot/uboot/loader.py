"""U-Boot as a `Bootloader`. Its boot script reads the records, and `bootcmd` in its environment runs that script."""

from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure, tolerating
from monok8s.boot.records import RecordLoader
from monok8s.boot.uboot import environment, scripts
from monok8s.boot.uboot.environment import Environment
from monok8s.model.board import Board

# For fw_printenv and fw_setenv.
TOOLS_CONFIG = "etc/fw_env.config"


class UBoot(RecordLoader):
    def __init__(self, board: Board, disk: Path, root: Path) -> None:
        super().__init__(disk)
        self._board, self._root, self._copies = board, root, board.hardware.environment

    def activate(self) -> None:
        environment.after_flash(self._copies, scripts.bootcmd(self._board), self._root)

    def reactivate(self) -> bool:
        return environment.after_stock_boot(self._copies, scripts.bootcmd(self._board), self._root)

    def on_boot(self) -> None:
        if self._copies:
            with tolerating(f"write /{TOOLS_CONFIG}"):
                files.write(self._root / TOOLS_CONFIG, Environment.find(self._copies[0], self._root).config)

    def check_firmware(self) -> str | None:
        seen, ours = [], False
        for copy in self._copies:
            try:
                found = Environment.find(copy, self._root)
                ours |= (right := found.has_bootcmd(scripts.bootcmd(self._board)))
                seen.append(f"{found.device} has {'our' if right else 'another'} bootcmd")
            except Failure as failure:
                if copy.label and not seen:
                    # A board that boots from its second copy must still find the first by its label.
                    Environment.find(copy, self._root)
                seen.append(str(failure))
        if seen and not ours:
            raise Failure("; ".join(seen))
        return "; ".join(seen) or None
