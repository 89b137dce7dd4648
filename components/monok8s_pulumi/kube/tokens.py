"""Makes and finds join tokens through a cluster's API."""

import secrets
import string
from datetime import datetime
from http import HTTPStatus

from monok8s.base.retry import attempts
from monok8s.cluster.rules import tokens
from monok8s.cluster.rules.tokens import ClusterInfo, Stored, Token
from monok8s.kube.api import Api, ApiFailure

_PAUSE = 0.5


def _random(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def new_token(token_id: str = "", secret: str = "") -> Token:
    return Token(token_id or _random(6), secret or _random(16))


def create(api: Api, token: Token, expires: datetime | None, description: str) -> None:
    api.create(tokens.manifest(token, expires, description))


def existing(api: Api, token_id: str = "") -> list[Stored]:
    """The newest comes last."""
    fields = f"metadata.name={tokens.secret_name(token_id)}" if token_id else f"type={tokens.SECRET_TYPE}"
    found = api.read(tokens.SECRETS, fieldSelector=fields)["items"]
    in_order = sorted(found, key=lambda secret: secret["metadata"]["creationTimestamp"])
    return list(filter(None, map(Stored.of, in_order)))


def cluster_info(api: Api) -> ClusterInfo | None:
    try:
        return ClusterInfo.of(api.read(tokens.CLUSTER_INFO))
    except ApiFailure as failure:
        if failure.code == HTTPStatus.NOT_FOUND:
            return None
        raise


def is_signed(api: Api, token: Token, *, within: float) -> bool:
    return any((info := cluster_info(api)) and info.is_signed_with(token) for _ in attempts(within, interval=_PAUSE))
