"""Reads settings as a stack's, so that they meet the same rules, and words a mistake as the user spelt the setting."""

import json
import re
from collections.abc import Mapping

from monok8s.base.errors import Failure
from monok8s_pulumi.config import ConfigError, StackConfig, parse_config


def checked(config: Mapping[str, object], spelling: Mapping[str, str]) -> StackConfig:
    """`spelling` has the user's name for each path. It also covers what is below that path."""

    def spelt(text: str) -> str:
        paths = "|".join(map(re.escape, sorted(spelling, key=len, reverse=True)))
        return re.sub(rf"^({paths})(?!\w)", lambda found: spelling[found[1]], text) if paths else text

    try:
        return parse_config({key: item if isinstance(item, str) else json.dumps(item) for key, item in config.items()})
    except ConfigError as error:
        raise Failure("\n".join(str(m._replace(path=spelt(m.path))) for m in error.mistakes)) from None
