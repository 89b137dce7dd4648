"""`image.aptProxy` for the commands that build a part, and so read no release's settings."""

import json
from contextlib import suppress

from monok8s_pulumi.build import aptproxy
from monok8s_pulumi.cli.seed import option
from monok8s_pulumi.config.rules import building
from monok8s_pulumi.operations.stack import Stack


def use(name: str, text: str) -> None:
    aptproxy.use(option(name, text, building.apt_proxy))


def use_stacks(stack: Stack) -> None:
    # An `image` that is no map is for `pulumi preview` to explain.
    with suppress(ValueError, AttributeError):
        use("image.aptProxy", str(json.loads(stack.setting("image") or "{}").get("aptProxy") or ""))
