"""What the release repository needs root for: the cluster's Nodes, and the keys whose certificates it accepts."""

import base64
import json
import ssl
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.cluster import certificates
from monok8s.kube import kubectl
from monok8s.release.rules import access as rules
from monok8s.release.rules.access import KnownNodes
from monok8s.system.machine import own_config

_LIST_NODES = ("get", "--raw", "/api/v1/nodes")
_AGENT = "monok8s-agent"
# The DER of an Ed25519 public key, up to the key's 32 bytes.
_ED25519_PREFIX = bytes.fromhex("302a300506032b6570032100")


class Listing(Record, frozen=True, kw_only=True):
    nodes: KnownNodes
    # Why the API could not be asked. The nodes are then the saved ones.
    failure: str = ""


def _list_with_token(endpoint: str, token: str) -> str:
    cluster = {"server": f"https://{endpoint}", "certificate-authority": str(certificates.file_of("ca"))}
    kubeconfig = {
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": {"token": token}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "current-context": "own",
    }
    with tempfile.NamedTemporaryFile("w", dir=paths.RUN) as file:
        json.dump(kubeconfig, file)
        file.flush()
        return run("kubectl", *_LIST_NODES, f"--kubeconfig={file.name}", "--request-timeout=10s")


def _list_as_agent() -> str:
    """Lists Nodes with a token of this node's agent. A kubelet may not list Nodes, but may get its pods' tokens."""
    config = own_config()
    selector = f"spec.nodeName={config.name},spec.serviceAccountName={_AGENT}"
    pods = json.loads(kubectl.as_node("get", "--raw", f"/api/v1/pods?fieldSelector={selector}"))["items"]
    failure = Failure("this worker runs no agent, and only that may list Nodes")
    # Try each pod, since one left behind in another namespace has lost its permissions.
    for pod in (pod["metadata"] for pod in pods):
        bound = ("--bound-object-kind=Pod", f"--bound-object-name={pod['name']}", f"--bound-object-uid={pod['uid']}")
        try:
            token = kubectl.as_node("create", "token", _AGENT, f"--namespace={pod['namespace']}", *bound)
            return _list_with_token(config.endpoint, token.strip())
        except Failure as cause:
            failure = cause
    raise failure


def saved_nodes() -> KnownNodes:
    with suppress(Failure, OSError):
        return files.load(paths.KNOWN_NODES, KnownNodes) or KnownNodes()
    return KnownNodes()


def list_nodes() -> Listing:
    try:
        listed = kubectl.as_admin(*_LIST_NODES) if paths.ADMIN_CONF.exists() else _list_as_agent()
        nodes = KnownNodes.of(json.loads(listed)["items"])
    except (Failure, OSError, ValueError) as failure:
        return Listing(nodes=saved_nodes(), failure=str(failure))
    # On a full disk only the saved copy is lost.
    with suppress(OSError):
        files.save(paths.KNOWN_NODES, nodes)
    return Listing(nodes=nodes)


@lru_cache(maxsize=1)
def _as_authority(release_key: str) -> str:
    """Wraps the release key in a CA certificate. TLS does not check a root's own signature, so any key signs it."""
    key = _ED25519_PREFIX + base64.b64decode(release_key.split()[1])[-32:]
    with tempfile.TemporaryDirectory() as directory:
        public, signer, extensions = (Path(directory, name) for name in ("public", "signer", "extensions"))
        public.write_text(ssl.DER_cert_to_PEM_cert(key).replace("CERTIFICATE", "PUBLIC KEY"))
        extensions.write_text("basicConstraints=critical,CA:TRUE\n")
        run("openssl", "genpkey", "-algorithm", "ed25519", "-out", signer)
        contents = ("-subj", f"/CN={rules.STACK_ISSUER}", "-force_pubkey", public, "-extfile", extensions)
        always = ("-not_before", "19700101000000Z", "-not_after", "99991231235959Z")
        return run("openssl", "x509", "-new", "-key", signer, *contents, *always)


def authorities() -> str:
    """The cluster's CA and the release key, as PEM. If one is missing or damaged, the other is still returned."""
    found = ""
    with suppress(Failure, OSError, ValueError, IndexError):
        found += _as_authority(paths.RELEASE_KEY.read_text())
    with suppress(OSError, ValueError):
        authority = certificates.file_of("ca").read_text()
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cadata=authority)
        found += authority
    return found
