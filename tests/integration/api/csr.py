from integration.api import manifests
from integration.api.client import collection
from support import csr


def ask(cluster, node, *names, user=None, signer="kubernetes.io/kubelet-serving"):
    """Makes a CertificateSigningRequest as the node's kubelet, and returns its path."""
    spec = {"request": csr.request(node, csr.alt_names(*names)), "signerName": signer, "usages": csr.USAGES}
    metadata = {"name": "", "generateName": "csr-"}
    manifest = manifests.manifest("certificates.k8s.io/v1", "CertificateSigningRequest", "", metadata=metadata)
    # system:masters stands in for the Node authorizer, which these servers do not run.
    headers = [("Impersonate-Group", group) for group in ("system:nodes", "system:masters")]
    headers.append(("Impersonate-User", user or f"system:node:{node}"))
    made = cluster.admin.ask("POST", collection(manifest), manifest | {"spec": spec}, headers)
    return cluster.keep(f"{collection(manifest)}/{made['metadata']['name']}")


def is_approved(cluster, path):
    return [condition["type"] for condition in cluster.admin.get(path)["status"].get("conditions", ())] == ["Approved"]
