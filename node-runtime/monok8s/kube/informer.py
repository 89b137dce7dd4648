"""A copy of some of the API's objects, which a watch keeps up to date."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure, Listing, Object
from monok8s.kube.client import FAULTS, Stream

log = logging.getLogger(__name__)
T = TypeVar("T")
_WATCH_SECONDS = (300, 600)
# A server sends a bookmark every minute. A silent watch is renewed: a proxy may hold it open with no server behind it.
_SILENCE = 90.0
# How long a watch may take to show a change that we know of.
_LAG_LIMIT = 2.0
_FIRST_RETRY, _LAST_RETRY = 0.05, 60.0
# A watch that lasted this long was no failure.
_HEALTHY_LIFE = 1.0


def key_of(found: Object) -> str:
    return f"{found['metadata'].get('namespace', '')}/{found['metadata']['name']}"


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def _version(found: Object) -> int:
    return int(found["metadata"]["resourceVersion"])


class Informer(Generic[T]):
    """`read` answers from the copy only while a watch has run unbroken since the last list, and has shown every change
    that its owner knows of. Otherwise it lists. So a role without `watch` turns it into a poll, and no worse.

    `changed` is set when a reduced object differs, or the watch breaks. All methods are for one thread.
    """

    def __init__(
        self,
        api: Api,
        listing: Listing,
        reduce: Callable[[Object], T],
        changed: threading.Event,
        *,
        only: str = "",
        key: Callable[[Object], str] = name_of,
    ) -> None:
        self._api, self._reduce, self._changed, self._key = api, reduce, changed, key
        self._listing = listing.named(only) if only else listing
        self._state = threading.Condition()
        self._stream: Stream | None = None
        self._objects: dict[str, T] = {}
        self._snapshot: dict[str, T] | None = None
        self._versions: dict[str, int] = {}
        self._version = 0
        self._awaited: list[Callable[[], bool]] = []
        self._retry_at, self._retry_pause = 0.0, _FIRST_RETRY

    def read(self) -> Mapping[str, T]:
        """The very same mapping for as long as nothing has changed."""
        with self._state:
            caught_up = self._state.wait_for(lambda: not self._stream or all(c() for c in self._awaited), _LAG_LIMIT)
            if self._stream and caught_up:
                self._awaited = []
                return self._copy()
        self.drop()
        self._list()
        snapshot = self._copy()
        if self._version and time.monotonic() >= self._retry_at:
            self._start()
        return snapshot

    def wrote(self, stored: Object | None) -> None:
        """Takes the answer to a write."""
        if stored:
            version = _version(stored)
            self._awaited.append(lambda: self._version >= version)

    def await_removal(self, key: str) -> None:
        self._awaited.append(lambda: key not in self._versions)

    def await_change(self, key: str, version: str) -> None:
        """After a conflict: the object is no longer at that version. An empty one stands for its absence."""
        self._awaited.append(lambda: str(self._versions.get(key, "")) != version)

    def drop(self) -> None:
        """Ends the watch, until the next `read`."""
        with self._state:
            stream, self._stream, self._awaited = self._stream, None, []
        if stream:
            stream.end()

    @property
    def next_try(self) -> float:
        """Seconds until a `read` will try to watch again; for ever, if it is watching."""
        return math.inf if self._stream else max(self._retry_at - time.monotonic(), 0)

    def _copy(self) -> dict[str, T]:
        if self._snapshot is None:
            self._snapshot = dict(self._objects)
        return self._snapshot

    def _list(self) -> None:
        objects, versions, version = {}, {}, 0
        for page in self._api.pages(self._listing):
            version = _version(page)
            for found in page["items"] or ():
                objects[self._key(found)], versions[self._key(found)] = self._reduce(found), _version(found)
        if objects != self._objects:
            self._objects, self._snapshot = objects, None
        self._versions, self._version = versions, version

    def _back_off(self, cause: object) -> None:
        log.debug("no watch of %s: %s", self._listing.path, cause)
        self._retry_at = time.monotonic() + self._retry_pause
        self._retry_pause = min(2 * self._retry_pause, _LAST_RETRY)

    def _open(self) -> tuple[Stream, float]:
        """With the time from which its end is the agreed one."""
        seconds, began = random.randint(*_WATCH_SECONDS), time.monotonic()
        return self._api.watch(self._listing, str(self._version), seconds, _SILENCE), began + 0.99 * seconds

    def _start(self) -> None:
        try:
            self._stream, due = self._open()
        except ApiFailure as failure:
            self._back_off(failure)
        else:
            threading.Thread(target=self._follow, args=(self._stream, due), daemon=True).start()

    def _apply(self, stream: Stream, line: bytes) -> None:
        event = msgspec.json.decode(line)
        kind, found = event["type"], event["object"]
        if kind == "ERROR":
            raise ApiFailure(found.get("message", ""), found.get("code"))
        present = [self._reduce(found)] if kind in ("ADDED", "MODIFIED") else []
        with self._state:
            if stream is not self._stream:
                return
            self._version = _version(found)
            if kind != "BOOKMARK":
                self._store(self._key(found), present)
            self._state.notify_all()

    def _store(self, key: str, present: list[T]) -> None:
        if not present:
            self._versions.pop(key, None)
            self._objects.pop(key, None)
        else:
            self._versions[key] = self._version
            if key in self._objects and self._objects[key] == present[0]:
                return
            self._objects[key] = present[0]
        self._snapshot = None
        self._changed.set()

    def _follow(self, stream: Stream, due: float) -> None:
        began, cause = time.monotonic(), "it ended early"
        try:
            while True:
                try:
                    for line in stream:
                        self._apply(stream, line)
                except TimeoutError as error:
                    # With a number it is the kernel's, whose keepalives got no answer.
                    if error.errno:
                        raise
                    due = 0
                if stream is not self._stream or time.monotonic() < due:
                    break
                renewed, due = self._open()
                with self._state:
                    if stream is self._stream:
                        self._stream = renewed
                    else:
                        renewed.end()
                stream = renewed
        except (Failure, ValueError, *FAULTS) as error:
            cause = str(error)
        finally:
            stream.end()
            with self._state:
                if stream is self._stream:
                    if time.monotonic() - began > _HEALTHY_LIFE:
                        self._retry_at, self._retry_pause = 0, _FIRST_RETRY
                    else:
                        self._back_off(cause)
                    self._stream = None
                    self._state.notify_all()
                    self._changed.set()
