"""`monok8s join-token`: prints what a worker needs to join a cluster."""

import logging
import os
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

from monok8s.base import envfile, files
from monok8s.base.errors import Failure
from monok8s.kube import kubeconfig
from monok8s.kube.api import Api, ApiFailure
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless
from monok8s_pulumi.kube import tokens as bootstrap_tokens
from monok8s_pulumi.standalone import jointokens

log = logging.getLogger(__name__)
_VARIABLES = """environment: TTL_HOURS (default 24; 0 for no expiry), EXPIRATION (a time such as 2030-01-01T00:00:00Z,
in its place), WAIT_SECONDS (for the signature; default 30), TOKEN_ID and TOKEN_SECRET (default random),
CLUSTER_ENV_WORK (default configs/cluster.env.work)"""


def _print_token(config: kubeconfig.Kubeconfig, show: str | None) -> None:
    now = datetime.now(UTC)
    options = jointokens.Options.of(os.environ, now)
    earlier = jointokens.read_env_file(options.target) if show is None else ""
    api = Api.of_kubeconfig(config.text)
    endpoint, ca_hash = jointokens.endpoint_and_ca_hash(api, config)
    if show is None:
        stored = jointokens.create(api, options, now)
    else:
        stored = jointokens.find(api, show.partition(".")[0] or options.token_id, now)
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
    files.write(options.target.resolve(), envfile.merge(earlier, values), 0o600)
    log.info("merged the endpoint, the token and the CA hash into %s", options.target)
    if not stored.has_expired(now) and not bootstrap_tokens.is_signed(api, token, within=options.wait):
        log.warning(
            "warning: kube-public/cluster-info is not signed with the token after %.0f s, and no node can join until "
            "it is; check that kube-controller-manager runs with --controllers=*,bootstrapsigner,tokencleaner",
            options.wait,
        )


def join_token(arguments: Arguments) -> None:
    config = kubeconfig.find(arguments.kubeconfig, arguments.context)
    try:
        _print_token(config, arguments.show)
    except ApiFailure as failure:
        refused = failure.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        fix = "use one that may manage Secrets in kube-system" if refused else "check it with `kubectl get nodes`"
        raise Failure(f"with the kubeconfig of {config.endpoint}: {failure}; {fix}") from None


def add_to(top: Commands) -> None:
    text = "make a token with which a worker joins a cluster; needs no stack"
    command = add_stackless(top, "join-token", text, join_token)
    command.epilog = _VARIABLES
    command.add_argument("--kubeconfig", type=Path, metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    command.add_argument("--context", default="", help="default: the current one")
    command.add_argument(
        "--show",
        nargs="?",
        const="",
        metavar="ID",
        help="only print the three values of a token that exists; default: $TOKEN_ID, or the newest",
    )
