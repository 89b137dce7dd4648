"""The node's spec: all that can change on a running node, as one document."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.config.rules.changes import Management, Profile
from monok8s.config.rules.settings import Object, Settings, given

T = TypeVar("T")
D = TypeVar("D")


def at(values: Any, key: str) -> Any:
    """The value of a key such as `host.files`, or None."""
    for part in key.split("."):
        values = (values or {}).get(part)
    return values


class ReleaseKey(Record, frozen=True, kw_only=True):
    public: str = ""
    # For the bundles of the node's release repository, by directory. They are sent along with a new key.
    signatures: dict[str, bytes] = {}


class NodeSpec(Record, frozen=True, kw_only=True):
    """Each part comes from one step of a stack."""

    settings: Settings = Settings()
    profile: Profile = Profile()
    management: Management = Management()
    release_key: ReleaseKey = ReleaseKey()

    @property
    def values(self) -> Object:
        """What differs from the defaults, by the keys that sections own."""
        parts: Object = given(self.settings) | given(self.profile) | given(self.management)
        return parts | {"releaseKey": self.release_key.public}

    def get(self, key: str, kind: type[T], default: D) -> T | D:
        try:
            return default if (value := at(self.values, key)) is None else msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise Failure(f"the setting {key} cannot be read ({error}); apply the settings again") from None

    @property
    def public(self) -> Object:
        """The values, with the secrets masked."""
        password = {"consolePasswordHash": "[secret]"} if self.profile.console_password_hash else {}
        return self.values | self.settings.public | password


class Update(Document, frozen=True, kw_only=True):
    """A request to replace some parts of a node's spec. The others stay."""

    settings: Settings | None = None
    profile: Profile | None = None
    management: Management | None = None
    release_key: ReleaseKey | None = None
    # The new `Order.stamp`.
    stamp: int | None = None

    def _parts(self) -> dict[str, Any]:
        return {name: part for name in NodeSpec.__struct_fields__ if (part := getattr(self, name)) is not None}

    @property
    def keys(self) -> set[str]:
        """The top-level keys of `NodeSpec.values` that it sets."""
        parts = [part for part in (self.settings, self.profile, self.management) if part]
        keys = {field.encode_name for part in parts for field in msgspec.structs.fields(part)}
        return keys | ({"releaseKey"} if self.release_key else set())

    def over(self, spec: NodeSpec) -> NodeSpec:
        return replace(spec, **self._parts())
