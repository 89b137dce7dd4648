"""What a board's folder says in its board.json."""

import msgspec


class Board(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    architecture: str
    disk: str
    interface: str
    # True where the kernel is someone else's, so that nothing may set a value which the whole kernel shares.
    shared_kernel: bool = False
