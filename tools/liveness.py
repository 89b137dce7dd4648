"""Whether the process behind a lock or pid file is still there."""

import os
from pathlib import Path


def is_running(pid: int, program: str) -> bool:
    """False also for a zombie, and for another program that got the same id after a restart."""
    try:
        os.kill(pid, 0)
        name, _, fields = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
    except (ProcessLookupError, FileNotFoundError):
        return False
    except PermissionError:
        return True
    return name.startswith(program) and not fields.startswith("Z")
