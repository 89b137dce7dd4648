"""What kubeadm adds to a cluster for those who join it."""

import base64
import ipaddress
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from integration.api import manifests

RBAC = "rbac.authorization.k8s.io"
NETWORKING = {"podSubnet": "fd00::/56,172.20.0.0/16", "serviceSubnet": "172.21.0.0/20", "dnsDomain": "theirs.test"}
ADVERTISED = "api.theirs.test:6443"


def certificate(key=None, signer=None, *, valid_from=timedelta(days=-1)):
    """A CA's; with a signer, a server's at 127.0.0.1."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("server" if signer else "ca", "ca"))
    start = datetime.now(UTC) + valid_from
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, start, start + timedelta(days=30))
    here = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = builder.add_extension(here if signer else x509.BasicConstraints(True, None), critical=True)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.sign(signer or key, digest).public_bytes(serialization.Encoding.PEM).decode()


def hash_of(pem):
    key = x509.load_pem_x509_certificate(pem.encode()).public_key()
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return f"sha256:{sha256(der).hexdigest()}"


def cluster_info(authority):
    data = base64.b64encode(authority.encode()).decode()
    cluster = {"server": f"https://{ADVERTISED}", "certificate-authority-data": data}
    kubeconfig = yaml.safe_dump({"clusters": [{"name": "", "cluster": cluster}]})
    return manifests.manifest("v1", "ConfigMap", "cluster-info", "kube-public", data={"kubeconfig": kubeconfig})


def _readable(name, group, resource, **rule):
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]} | rule]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": group}],
    }
    return [
        manifests.manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules),
        manifests.manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, **binding),
    ]


def of_kubeadm(authority):
    joining = "system:bootstrappers:kubeadm:default-node-token"
    settings = {"ClusterConfiguration": yaml.safe_dump({"networking": NETWORKING})}
    return [
        cluster_info(authority),
        manifests.manifest("v1", "ConfigMap", "kubeadm-config", "kube-system", data=settings),
        *_readable("cluster-info", "system:unauthenticated", "configmaps", resourceNames=["cluster-info"]),
        *_readable("kubeadm-config", joining, "configmaps", resourceNames=["kubeadm-config"]),
        *_readable("get-nodes", joining, "nodes"),
    ]
