"""What `monok8s status` says of a node's settings."""

from collections.abc import Collection

from monok8s.config.rules.settings import SettingsStatus
from monok8s_pulumi.steps.settings import receipt


def notes(name: str, status: SettingsStatus, receipts: Collection[str]) -> list[str]:
    """Gives a line for each drift, trial, fault and repair. `receipts` are the results of the stack's steps."""
    lines = [f"drift: {what}" for what in status.drift]
    if status.trying:
        lines.append("is trying new settings")
    elif status.history.taken_back:
        lines.append(f"rolled new settings back, since {status.history.taken_back}")
    own = [given.strip() for given in receipts if given.startswith(f"{name} ")]
    if own and receipt(name, status.digest) not in own:
        lines.append("drift: its settings are not those that the stack last gave it; see `ctl settings show` there")
    if status.fault:
        lines.append(f"a setting is not in force: {status.fault}")
    lines += [f"drift repaired at {repair.time}: {repair.what}" for repair in status.history.repairs]
    return [f"{name}: {line}" for line in lines]
