"""Creates and finds the bootstrap tokens of `monok8s join-token`, with nothing but a kubeconfig."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from monok8s.base import envfile, files
from monok8s.base.errors import Failure
from monok8s.base.schema import quoted
from monok8s.cluster.rules import tokens
from monok8s.cluster.rules.tokens import Stored
from monok8s.kube import kubeconfig
from monok8s.kube.api import Api, ApiFailure
from monok8s_pulumi.kube import tokens as bootstrap_tokens
from monok8s_pulumi.workstation import sources

log = logging.getLogger(__name__)
_MAX_HOURS, _MAX_SECONDS = 876_000, 3600


def _number(given: Mapping[str, str], name: str, default: int, maximum: int) -> float:
    text = given.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) or float(text) > maximum:
        raise Failure(f"{name} is {quoted(text)}; set it to a number from 0 to {maximum}")
    return float(text)


def _expiry(given: Mapping[str, str], now: datetime) -> datetime | None:
    if not (text := given.get("EXPIRATION")):
        hours = _number(given, "TTL_HOURS", 24, _MAX_HOURS)
        return now + timedelta(hours=hours) if hours else None
    try:
        time = datetime.fromisoformat(text.upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Failure(f"EXPIRATION is {quoted(text)}; write it as in 2030-01-01T00:00:00Z") from None


class Options(NamedTuple):
    expires: datetime | None
    wait: float
    token_id: str
    secret: str
    target: Path

    @classmethod
    def of(cls, environment: Mapping[str, str], now: datetime) -> Self:
        """Reads the options from environment variables. An empty variable counts as unset."""
        given = {name: value.strip() for name, value in environment.items() if value.strip()}
        for name, pattern, length in (("TOKEN_ID", tokens.ID, 6), ("TOKEN_SECRET", tokens.SECRET, 16)):
            if name in given and not re.fullmatch(pattern, given[name]):
                raise Failure(f"{name} is not {length} lower-case letters or digits; correct it, or unset it")
        return cls(
            expires=_expiry(given, now),
            wait=_number(given, "WAIT_SECONDS", 30, _MAX_SECONDS),
            token_id=given.get("TOKEN_ID", ""),
            secret=given.get("TOKEN_SECRET", ""),
            target=Path(given.get("CLUSTER_ENV_WORK", sources.WORK / "configs/cluster.env.work")).expanduser(),
        )


def read_env_file(target: Path) -> str:
    if not target.exists():
        return ""
    if not target.is_file():
        raise Failure(f"{target} is not a file; set CLUSTER_ENV_WORK to one")
    text = envfile.text(files.head(target, envfile.MAX_SIZE), str(target))
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise Failure(f"{target} is not UTF-8, and a merge would damage it; save it as UTF-8")
    return text


def endpoint_and_ca_hash(api: Api, config: kubeconfig.Kubeconfig) -> tuple[str, str]:
    """The API server's endpoint as a worker reaches it, and the hash of its CA."""
    info = bootstrap_tokens.cluster_info(api)
    if not info and not config.authority:
        raise Failure("neither kube-public/cluster-info nor the kubeconfig has the CA; add certificate-authority")
    endpoint = info.endpoint if info and info.endpoint and config.is_local else config.endpoint
    return endpoint, next(iter(info.authorities if info else tokens.authorities(config.authority)))


def find(api: Api, token_id: str, now: datetime) -> Stored:
    """The unexpired token with that id, or the newest one if the id is empty."""
    if not re.fullmatch(f"({tokens.ID})?", token_id):
        raise Failure("a token's id is the 6 lower-case letters or digits before its dot")
    known = bootstrap_tokens.existing(api, token_id)
    if valid := [stored for stored in known if not stored.has_expired(now)]:
        return valid[-1]
    cause = f"the token {token_id} has expired" if known and token_id else f"there is no join token {token_id}"
    raise Failure(f"{cause.strip()}; make one with `monok8s join-token`")


def create(api: Api, options: Options, now: datetime) -> Stored:
    """Creates the token, or returns the matching one that already exists."""
    made = Stored(bootstrap_tokens.new_token(options.token_id, options.secret), options.expires)
    try:
        bootstrap_tokens.create(api, *made, "Made by `monok8s join-token`.")
    except ApiFailure as failure:
        if not failure.is_conflict:
            raise
        for stored in bootstrap_tokens.existing(api, made.token.id):
            if options.secret in ("", stored.token.secret) and not stored.has_expired(now):
                log.info("the token %s exists already, and stays as it is", made.token.id)
                return stored
        raise Failure(
            f"the cluster has a token {made.token.id} that has expired or has another secret; choose another "
            f"TOKEN_ID, or run `kubectl delete secret -n kube-system {tokens.secret_name(made.token.id)}`"
        ) from None
    if made.has_expired(now):
        log.warning("warning: EXPIRATION is in the past, so no node can join with this token")
    return made
