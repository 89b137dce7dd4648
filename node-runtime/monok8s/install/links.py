"""Brings an installer onto the network. A port may appear, or get its cable, at any time."""

from monok8s.base.process import run
from monok8s.install.rules.install import Seed
from monok8s.model.board import Board
from monok8s.system import dhcp, network, ports
from monok8s.system.children import Children


class Links:
    def __init__(self, board: Board, seed: Seed | None, children: Children, *, as_node: bool) -> None:
        """`as_node` takes the port that the installed node takes, where an installer would take any."""
        self._board, self._children = board, children
        self._address, self._gateway = (seed.address, seed.gateway) if seed else ("", "")
        is_open = board.is_generic and not as_node
        self._wanted = (seed and seed.interface) or ("" if is_open else board.interface)
        self._raised: set[str] = set()
        self._used: list[str] = []

    @property
    def names(self) -> list[str]:
        """The ports that are, or would be, in use."""
        return [ports.name_of(self._wanted)] if self._wanted else [port.name for port in ports.wired()]

    @property
    def address(self) -> str:
        return next(filter(None, map(network.address_of, self.names)), "")

    def _use(self, name: str) -> None:
        if not self._address:
            self._children.keep_running(*dhcp.client(name))
        else:
            run("ip", "address", "replace", self._address, "broadcast", "+", "dev", name)
            if self._gateway:
                run("ip", "route", "replace", "default", "via", self._gateway, "dev", name)
        self._used.append(name)

    def bring_up(self) -> None:
        """Asks DHCP on every port, or gives the seed's address to the first that has a link."""
        # Only a port that is up says whether it has a link.
        others = [port.name for port in ports.wired()] if self._board.is_generic else []
        for name in ("lo", *others, *(names := self.names)):
            if name not in self._raised:
                run("ip", "link", "set", "dev", name, "up")
                self._raised.add(name)
        if self._address and not self._wanted:
            names = self._used or [port.name for port in ports.wired() if port.link][:1]
        for name in names:
            if name not in self._used:
                self._use(name)

    def take_down(self) -> None:
        for name in self._raised - {"lo"}:
            run("ip", "address", "flush", "dev", name)
            run("ip", "link", "set", "dev", name, "down")
