"""Checks between the keys of `upgrade`. They skip each value that is None, whose own mistake is already reported."""

from collections.abc import Iterator

from monok8s.base.schema import nearest
from monok8s.model.policy import CHECKED_KINDS
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.reader import Section


def check_upgrade(upgrade: Section, devices: Section) -> Iterator[Mistake]:
    yield from _selector("upgrade.nodeSelector", upgrade.get("nodeSelector") or {})
    for index, name in enumerate(upgrade.get("skipWhileDown") or ()):
        if name and devices:
            yield from _skipped(f"upgrade.skipWhileDown[{index}]", name, devices)
    if (drain := upgrade.get("drain") or {}).get("skip") and drain.get("ignoreBudgets"):
        yield Mistake("upgrade.drain.ignoreBudgets", "is of no use with skip, which ignores all", "remove one")
    for index, check in enumerate(upgrade.get("healthChecks") or ()):
        if check:
            yield from _health_check(f"upgrade.healthChecks[{index}]", check)


def _selector(path: str, selector: Section) -> Iterator[Mistake]:
    for index, requirement in enumerate(selector.get("matchExpressions") or ()):
        if not requirement or requirement["values"] is None:
            continue
        key, operator = f"{path}.matchExpressions[{index}].values", requirement["operator"]
        if operator in ("In", "NotIn") and not requirement["values"]:
            yield Mistake(key, f"is missing, and {operator} needs it", "list values, or use Exists or DoesNotExist")
        if operator in ("Exists", "DoesNotExist") and requirement["values"]:
            yield Mistake(key, f"is given, but {operator} takes none", "remove it, or use In or NotIn")


def _skipped(path: str, name: str, devices: Section) -> Iterator[Mistake]:
    planes = {key for key, device in devices.items() if (device or {}).get("role") == "control-plane"}
    if name in planes:
        yield Mistake(path, f"{name} is a control plane, which no worker may get ahead of", "list only workers")
    elif name not in devices:
        near = nearest(name, [key for key in devices if key not in planes and key.isprintable()])
        yield Mistake(path, f"{name} is not in devices", f"did you mean {near}?" if near else "list only workers")


def _health_check(path: str, check: Section) -> Iterator[Mistake]:
    name, selector, kind = check["name"], check["selector"], check["kind"]
    if name is not None and selector is not None and None not in selector.values():
        selects = any(selector.values())
        if name and selects:
            yield Mistake(path, "has both name and selector", "remove one")
    given = [key for key in ("value", "notValue") if check[key] != ""]
    if check["jsonPath"] == "" and given:
        yield Mistake(f"{path}.jsonPath", f"is missing, and {given[0]} needs it", 'add it, as in "{.status.phase}"')
    if check["jsonPath"] and len(given) != 1:
        yield Mistake(
            path, f"has jsonPath with {'both value and' if given else 'neither value nor'} notValue", "give one"
        )
    if check["jsonPath"] and check["condition"] not in (None, "Ready"):
        yield Mistake(path, "has both jsonPath and condition", "make them two checks")
    yield from _selector(f"{path}.selector", selector or {})
    if kind and kind not in CHECKED_KINDS and check["apiVersion"] == "":
        near = nearest(kind, CHECKED_KINDS)
        fix = "add it, as in batch/v1" + (f", or did you mean the kind {near}?" if near else "")
        yield Mistake(f"{path}.apiVersion", f"is missing, and the kind {kind} needs it", fix)
