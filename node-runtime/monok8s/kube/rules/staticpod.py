"""The flags and mounts of a static pod that kubeadm wrote."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

Object = dict[str, Any]


def flags(pod: Object) -> dict[str, str]:
    """By name, without the dashes. A flag that is typed by hand may have its value in the next word."""
    container = pod["spec"]["containers"][0]
    words = [str(word) for word in (*container.get("command", []), *container.get("args", []))]
    found = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            found[name] = value if equals or following.startswith("-") else following
    return found


def with_flags(pod: Object, values: Mapping[str, str | None]) -> Object:
    """Sets the flags, and removes those whose value is None."""
    first, *others = pod["spec"]["containers"]
    kept = [word for word in first["command"] if str(word).partition("=")[0].removeprefix("--") not in values]
    command = [*kept, *(f"--{name}={value}" for name, value in values.items() if value is not None)]
    return pod | {"spec": pod["spec"] | {"containers": [first | {"command": command}, *others]}}


def mounts(pod: Object) -> list[tuple[str, str]]:
    """Each as its path in the container and its path on the host."""
    sources = {each["name"]: each["hostPath"]["path"] for each in pod["spec"].get("volumes", []) if "hostPath" in each}
    listed = pod["spec"]["containers"][0].get("volumeMounts", [])
    return [(mount["mountPath"], sources[mount["name"]]) for mount in listed if mount["name"] in sources]


def on_host(path: str, mounted: Iterable[tuple[str, str]]) -> str:
    """Where a path of the container is on the host. One under no mount is returned as it is."""
    for inside, outside in sorted(mounted, key=lambda mount: -len(mount[0])):
        if PurePosixPath(path).is_relative_to(inside):
            return str(PurePosixPath(outside) / PurePosixPath(path).relative_to(inside))
    return path
