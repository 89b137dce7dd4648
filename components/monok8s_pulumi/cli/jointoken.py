"""`monok8s join-token`: what a worker needs to join a cluster, from nothing but a kubeconfig."""

import logging
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Self

from monok8s.base import envfile, files
from monok8s.base.errors import Failure
from monok8s.base.schema import quoted
from monok8s.cluster.rules import tokens
from monok8s.cluster.rules.tokens import Stored
from monok8s.kube import kubeconfig
from monok8s.kube.api import Api, ApiFailure
from monok8s_pulumi.cli.commands import Arguments, Commands
from monok8s_pulumi.kube import tokens as invitations
from monok8s_pulumi.workstation import sources

log = logging.getLogger(__name__)
_MOST_HOURS, _MOST_SECONDS = 876_000, 3600
_VARIABLES = """environment: TTL_HOURS (default 24; 0 for no expiry), EXPIRATION (a time such as 2030-01-01T00:00:00Z,
in its place), WAIT_SECONDS (for the signature; default 30), TOKEN_ID and TOKEN_SECRET (default random),
CLUSTER_ENV_WORK (default configs/cluster.env.work)"""


def _number(given: Mapping[str, str], name: str, default: int, most: int) -> float:
    text = given.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) or float(text) > most:
        raise Failure(f"{name} is {quoted(text)}; set it to a number from 0 to {most}")
    return float(text)


def _expiry(given: Mapping[str, str], now: datetime) -> datetime | None:
    if not (text := given.get("EXPIRATION")):
        hours = _number(given, "TTL_HOURS", 24, _MOST_HOURS)
        return now + timedelta(hours=hours) if hours else None
    try:
        time = datetime.fromisoformat(text.upper())
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Failure(f"EXPIRATION is {quoted(text)}; write it as in 2030-01-01T00:00:00Z") from None
    return time


class Wishes(NamedTuple):
    expires: datetime | None
    wait: float
    token_id: str
    secret: str
    target: Path

    @classmethod
    def of(cls, environment: Mapping[str, str], now: datetime) -> Self:
        """An empty variable counts as unset."""
        given = {name: value.strip() for name, value in environment.items() if value.strip()}
        for name, pattern, length in (("TOKEN_ID", tokens.ID, 6), ("TOKEN_SECRET", tokens.SECRET, 16)):
            if name in given and not re.fullmatch(pattern, given[name]):
                raise Failure(f"{name} is not {length} lower-case letters or digits; correct it, or unset it")
        return cls(
            expires=_expiry(given, now),
            wait=_number(given, "WAIT_SECONDS", 30, _MOST_SECONDS),
            token_id=given.get("TOKEN_ID", ""),
            secret=given.get("TOKEN_SECRET", ""),
            target=Path(given.get("CLUSTER_ENV_WORK", sources.WORK / "configs/cluster.env.work")).expanduser(),
        )


def _earlier_text(target: Path) -> str:
    if not target.exists():
        return ""
    if not target.is_file():
        raise Failure(f"{target} is not a file; set CLUSTER_ENV_WORK to one")
    text = envfile.text(files.head(target, envfile.MAX_SIZE), str(target))
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise Failure(f"{target} is not UTF-8, and a merge would damage it; save it as UTF-8")
    return text


def _place(api: Api, config: kubeconfig.Kubeconfig) -> tuple[str, str]:
    """The endpoint, and the CA's hash."""
    info = invitations.cluster_info(api)
    if not info and not config.authority:
        raise Failure("neither kube-public/cluster-info nor the kubeconfig has the CA; add certificate-authority")
    endpoint = info.endpoint if info and info.endpoint and config.is_local else config.endpoint
    return endpoint, next(iter(info.authorities if info else tokens.authorities(config.authority)))


def _found(api: Api, token_id: str, now: datetime) -> Stored:
    if not re.fullmatch(f"({tokens.ID})?", token_id):
        raise Failure("a token's id is the 6 lower-case letters or digits before its dot")
    known = invitations.existing(api, token_id)
    if valid := [stored for stored in known if not stored.has_expired(now)]:
        return valid[-1]
    cause = f"the token {token_id} has expired" if known and token_id else f"there is no join token {token_id}"
    raise Failure(f"{cause.strip()}; make one with `monok8s join-token`")


def _made(api: Api, wishes: Wishes, now: datetime) -> Stored:
    made = Stored(invitations.new_token(wishes.token_id, wishes.secret), wishes.expires)
    try:
        invitations.create(api, *made, "Made by `monok8s join-token`.")
    except ApiFailure as failure:
        if not failure.is_conflict:
            raise
        for stored in invitations.existing(api, made.token.id):
            if wishes.secret in ("", stored.token.secret) and not stored.has_expired(now):
                log.info("the token %s exists already, and stays as it is", made.token.id)
                return stored
        raise Failure(
            f"the cluster has a token {made.token.id} that has expired or has another secret; choose another "
            f"TOKEN_ID, or run `kubectl delete secret -n kube-system {tokens.secret_name(made.token.id)}`"
        ) from None
    if made.has_expired(now):
        log.warning("warning: EXPIRATION is in the past, so no node can join with this token")
    return made


def _invite(config: kubeconfig.Kubeconfig, show: str | None) -> None:
    now = datetime.now(UTC)
    wishes = Wishes.of(os.environ, now)
    earlier = _earlier_text(wishes.target) if show is None else ""
    api = Api.of_kubeconfig(config.text)
    endpoint, ca_hash = _place(api, config)
    stored = _made(api, wishes, now) if show is None else _found(api, show.partition(".")[0] or wishes.token_id, now)
    token = stored.token
    values = {
        "MKS_API_SERVER_ENDPOINT": endpoint,
        "MKS_BOOTSTRAP_TOKEN": token.text,
        "MKS_DISCOVERY_TOKEN_CA_CERT_HASH": ca_hash,
    }
    lifetime = f"expires at {stored.expires:%Y-%m-%d %H:%M:%S} UTC" if stored.expires else "never expires"
    log.info("the token %s %s", token.id, lifetime)
    if show is not None:
        print(envfile.merge("", values), end="")
        return
    print(f"kubeadm join {endpoint} --token {token.text} --discovery-token-ca-cert-hash {ca_hash}", flush=True)
    files.write(wishes.target.resolve(), envfile.merge(earlier, values), 0o600)
    log.info("merged the endpoint, the token and the CA hash into %s", wishes.target)
    if not stored.has_expired(now) and not invitations.is_signed(api, token, within=wishes.wait):
        log.warning(
            "warning: kube-public/cluster-info is not signed with the token after %.0f s, and no node can join until "
            "it is; check that kube-controller-manager runs with --controllers=*,bootstrapsigner,tokencleaner",
            wishes.wait,
        )


def join_token(arguments: Arguments) -> None:
    config = kubeconfig.find(arguments.kubeconfig, arguments.context)
    try:
        _invite(config, arguments.show)
    except ApiFailure as failure:
        refused = failure.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        fix = "use one that may manage Secrets in kube-system" if refused else "check it with `kubectl get nodes`"
        raise Failure(f"with the kubeconfig of {config.endpoint}: {failure}; {fix}") from None


def add_to(top: Commands) -> None:
    text = "make a token with which a worker joins a cluster; needs no stack"
    command = top.add_parser("join-token", help=text, description=text, epilog=_VARIABLES)
    command.add_argument("--kubeconfig", type=Path, metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    command.add_argument("--context", default="", help="default: the current one")
    command.add_argument(
        "--show",
        nargs="?",
        const="",
        metavar="ID",
        help="only print the three values of a token that exists; default: $TOKEN_ID, or the newest",
    )
    command.set_defaults(action=join_token)
