"""Names that a node, the cluster and the workstation agree on. Releases of any age rely on them."""

GROUP = "monok8s.io"
API_VERSION = f"{GROUP}/v1alpha1"
NAMESPACE = "monok8s-system"

NODE_CONTROL_LABEL = f"{GROUP}/node-control"
STACK_LABEL = f"{GROUP}/stack"
GENERATION_LABEL = f"{GROUP}/generation"
BOARD_LABEL = "node.kubernetes.io/instance-type"
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
RELEASE_ANNOTATION = f"{GROUP}/release"
SLOT_ANNOTATION = f"{GROUP}/slot"
# What the node's release was built from, as JSON.
INPUTS_ANNOTATION = f"{GROUP}/inputs"
# The release in which the node last said that it shows a release repository its kubelet's certificate.
AUTHENTICATES_ANNOTATION = f"{GROUP}/authenticates"
# The operator's: further addresses, such as a NAT router's, from which a node of an old release fetches.
FETCHES_FROM_ANNOTATION = f"{GROUP}/fetches-from"
# Tells our cordon from the operator's, which stays.
CORDON_ANNOTATION = f"{GROUP}/cordoned"
# The boot in which `monok8s reboot` or `shutdown` cordoned the node. The cordon ends with the next.
DRAIN_ANNOTATION = f"{GROUP}/drained-in-boot"
# The SHA-256 of the public key that the node's kubelet logs in with.
KUBELET_KEY_ANNOTATION = f"{GROUP}/kubelet-key"
# The OSUpgrade of the stack that formed the cluster.
STACK_UPGRADE = "monok8s"
CONTROLLER_LEASE = "monok8s-controller"
# A ConfigMap.
ROUTE_TABLE = "monok8s-routes"
BOOTSTRAP_TAINT = "monok8s/bootstrap"

# Each boot points this one tag at its own slot's build.
NODE_CONTROL_IMAGE = "localhost/monok8s/node-control:local"

# LocalDNS's address for the node, and that for pods.
LOCAL_DNS = ("169.254.10.10", "169.254.10.11")

API_PORT = 6443
REPOSITORY_PORT = 7480
# UDP.
DISCOVERY_PORT = 7481
KUBELET_RECOVERY_PORT = 7482
CATALOG = "catalog.json"
MANIFEST = "manifest.json"
SIGNATURE = "manifest.json.sig"
SIGNATURE_NAMESPACE = "release@monok8s.io"
