import copy
import json
import random
import subprocess
import sys

import msgspec
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from monok8s.model.versions import Version
from monok8s_pulumi.config import ClusterConfig, ConfigError, DeviceConfig, ImageConfig, StackConfig, parse_config

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC = KEY.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
PRIVATE = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
).decode()
ADVICE = "use a released version of 1.35 to 1.37, or one of 1.32.3, 1.33.4, 1.34.0, 1.34.3"
ABSENT = object()
LAB = {
    "version": "1.33.4",
    "devices": {"cp1": {"role": "control-plane", "board": "lab"}, "w1": {"role": "worker", "board": "lab"}},
}


def raw(changes):
    """The lab's stack with changes by dotted path, in the form that Pulumi hands over."""
    stack = copy.deepcopy(LAB)
    for path, value in changes.items():
        *parents, key = path.split(".")
        section = stack
        for parent in parents:
            section = section.setdefault(parent, {})
        if value is ABSENT:
            del section[key]
        else:
            section[key] = copy.deepcopy(value)
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in stack.items()}


def refusal(given, **options):
    with pytest.raises(ConfigError) as caught:
        parse_config(given, **options)
    return caught.value


def workers(count):
    return {f"devices.n{index}": {"role": "worker", "board": "lab"} for index in range(count)}


def test_defaults():
    assert parse_config(raw({})) == StackConfig(
        version=Version(1, 33, 4),
        devices={
            "cp1": DeviceConfig(role="control-plane", board="lab"),
            "w1": DeviceConfig(role="worker", board="lab"),
        },
        cluster=ClusterConfig(),
        image=ImageConfig(),
    )


OF_ANY_NODE = {
    "host": {
        "sysctls": {"vm.max_map_count": "262144"},
        "kernelModules": ["nfs"],
        "caCertificates": [],
        "files": {"/etc/motd": {"content": "hello"}},
        "services": {"iscsid": {"command": ["/usr/sbin/iscsid", "-f"]}},
    },
    "registries": {"docker.io": {"mirrors": ["https://example.com"]}},
    "proxy": {"http": "http://example.com:3128"},
    "searchDomains": ["example.com"],
}
FULL = {
    "devices.w1": {
        "role": "worker",
        "board": "mono-gateway",
        "address": "192.168.1.20/24",
        "gateway": "192.168.1.1",
        "interface": "eth1",
        "address6": "fd00::20/64",
        "gateway6": "fe80::1",
        "links": {"iot": {"vlan": {"link": "eth1", "id": 20}, "address": ["dhcp"]}},
        "volumes": {"media": {"disk": "S4EW"}},
        "disk": "/dev/mmcblk0",
        "labels": {"tier": "edge", "topology.kubernetes.io/zone": "a", "x.node.kubernetes.io/y": "", "ak8s.io/b": "c"},
        "taints": ["a=b:NoSchedule", "a:NoExecute"],
        "encryptData": False,
        "serial": "MT-0042",
        "wipe": "disk-0123456789ab",
        "generation": 2,
        "kubelet": {"maxPods": 30},
        "vpp": {"ports": [], "commands": ["show version"], "image": "example.com/vpp:1"},
        **OF_ANY_NODE,
    },
    "cluster": {
        "name": "home",
        "endpoint": "k8s.example.com:443",
        "virtualIP": "none",
        "backups": {"every": "6h", "keep": 4},
        "podSubnet": "10.32.0.0/23",
        "serviceSubnet": "10.33.0.0/28",
        "podSubnet6": "",
        "serviceSubnet6": "",
        "kubeProxy": {"enabled": True, "mode": "nftables"},
        "backupStorage": {},
        "networkPolicy": False,
        "addons": {"metrics": {}},
        "images": ["example.com/shop:1"],
        "domain": "home.arpa",
        "cni": "bridge",
        "dns": ["192.168.1.1"],
        "ntp": ["time.example.com", "192.168.1.1"],
        "authorizedKeys": [f"{PUBLIC} Zoë's laptop"],
        "scheduleOnControlPlanes": False,
        "kubelet": {"featureGates": {"MemoryQoS": True}},
        "credentialProviders": [],
        "credentialProviderDir": "/usr/bin",
        "localDNS": None,
        "certSANs": ["k8s.example.com"],
        **{key: {"extraArgs": {"v": "2"}} for key in ("apiServer", "controllerManager", "scheduler", "etcd")},
        **OF_ANY_NODE,
    },
    "image": {
        "flavor": "debian",
        "source": "upstream",
        "mirror": "https://example.com/k8s",
        "revision": "second try",
        "packages": ["curl", "g++=4:14.2.0-1"],
        "preload": ["example.com:5000/app:1"],
        "addons": ["metrics", "storage"],
        "overlay": "",
        "repository": "example.com/team",
        "aptProxy": "example.com:3142",
    },
}


def test_every_key_arrives_and_encodes_as_json():
    encoded = json.loads(msgspec.json.encode(parse_config(raw(FULL))))
    assert (encoded["devices"]["w1"], encoded["cluster"], encoded["image"]) == tuple(FULL.values())


@pytest.mark.parametrize(
    ("path", "written", "clean"),
    [
        ("version", " v1.34.3\n", "1.34.3"),
        ("cluster", "", {}),
        ("cluster", None, {}),
        ("cluster.domain", None, "cluster.local"),
        ("cluster.domain", "Home.Arpa.", "home.arpa"),
        ("cluster.endpoint", "K8s.example.com", "k8s.example.com:6443"),
        ("cluster.scheduleOnControlPlanes", "No", False),
        ("cluster.scheduleOnControlPlanes", "true", True),
        ("cluster.dns", "10.0.0.1", ["10.0.0.1"]),
        ("cluster.authorizedKeys", f"{PUBLIC}  me\r\n", [f"{PUBLIC} me"]),
        ("devices.cp1.role", " Control-Plane", "control-plane"),
        ("devices.w1.board", "LAB", "lab"),
        ("devices.w1.address", "10.0.0.5/255.255.255.0", "10.0.0.5/24"),
        ("devices.w1.generation", "3", 3),
        ("devices.w1.labels", {"a": True, "b": 1, "c": None}, {"a": "true", "b": "1", "c": ""}),
        ("devices.w1.taints", "a=:noschedule", ["a:NoSchedule"]),
        ("devices.w1.wipe", "DISK-0123456789AB", "disk-0123456789ab"),
        ("image.revision", 7, "7"),
    ],
)
def test_other_spellings_read_as_the_clean_one(path, written, clean):
    assert parse_config(raw({path: written})) == parse_config(raw({path: clean}))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("version", "1.3", f"unquoted 1.30 as 1.3); {ADVICE}"),
        ("version", "1.99.0", f"is not supported; {ADVICE}"),
        ("version", "1.34.4", f"is not pinned; {ADVICE}"),
        ("version", ABSENT, f"is missing; {ADVICE}"),
        ("devices", ABSENT, "is missing; list them by name"),
        ("devices", {}, "is empty"),
        ("devices", ["cp1"], "is not a map, but a list"),
        ("devices", "cp1", "is not a map, but text"),
        ("devices", '{"a": {}, "a": {}}', "'a' twice"),
        pytest.param("devices", "[" * 100_000, "not a map", id="deep"),
        pytest.param("devices", "9" * 200_000, "use at most 131072", id="long"),
        ("devices.cp1", "lab", "is not a map, but text"),
        ("devices.My_Board", LAB["devices"]["w1"], "use a name such as my-board"),
        ("devices.cp1.role", "controlplane", "write control-plane"),
        ("devices.cp1.role", "boss", "write control-plane or worker"),
        ("devices.cp1.role", ABSENT, "set it to control-plane or worker"),
        ("devices.w1.board", "labs", "write lab"),
        ("devices.w1.address", "10.0.0.10", "as in 10.0.0.10/24"),
        ("devices.w1.address", "fd00::1/64", "not an IPv4 address"),
        ("devices.w1.address", "10.0.0.10/32", "use /8 to /30"),
        ("devices.w1.address", "10.0.0.0/24", "network address"),
        ("devices.w1.address", "10.0.0.255/24", "broadcast address"),
        ("devices.w1.address", "10.0.0.1/24", "workstation's"),
        ("devices.w1.address", "10.0.0.2/30", "too small for 2 lab devices"),
        ("devices.w1.address", "198.51.100.5/24", "not a private subnet"),
        ("devices.w1.gateway", "10.0.0.1", "no way out"),
        ("devices.w1.disk", "/dev/sda", "only disk is /dev/labdisk"),
        ("devices.w1.disk", "/dev/../etc/passwd", "neither a disk's serial nor its path"),
        ("devices.w1.interface", "eth0; reboot", "not an interface's name"),
        ("devices.w1.encryptData", True, "needs UEFI with a TPM"),
        ("devices.w1.wipe", True, "is not a switch"),
        ("devices.w1.wipe", "disk-12", "12 hex digits"),
        ("devices.w1.generation", 0, "out of range"),
        ("devices.w1.generation", 1.5, "not a whole number"),
        ("devices.w1.generation", True, "not a whole number"),
        ("devices.w1.labels", ["a=b"], "is not a map, but a list"),
        ("devices.w1.labels.a", 1.1, "put it in quotes"),
        ("devices.w1.labels.a", "b,c=d", "not a valid value"),
        ("devices.w1.labels.-a", "b", "not a valid key"),
        ("cluster.name", "Home", "such as home"),
        ("cluster.domain", "a..b", "not a DNS domain"),
        ("cluster.endpoint", "https://k8s.example.com", "no scheme"),
        ("cluster.endpoint", "k8s.example.com:70000", "1 to 65535"),
        ("cluster.endpoint", "10.0.0.300", "not an IPv4 address"),
        ("cluster.endpoint", "localhost", "different machine"),
        ("cluster.podSubnet", "10.244.1.0/16", "write 10.244.0.0/16"),
        ("cluster.podSubnet", "10.244.0.0/24", "use a /23 or larger"),
        ("cluster.podSubnet", "10.96.0.0/16", "cluster.serviceSubnet"),
        ("cluster.serviceSubnet", "10.0.0.0/11", "use /12 to /28"),
        ("cluster.serviceSubnet", "10.96.0.0/29", "use /12 to /28"),
        ("cluster.dns", ["10.0.0.1"] * 4, "at most 3"),
        ("cluster.dns", {"a": 1}, "is not a list, but a map"),
        ("cluster.scheduleOnControlPlanes", "maybe", "write true or false"),
        ("image.revision", "a\nb", "line break"),
        ("image.revision", "a\x1b[2J", "invisible character"),
        ("image.revision", "a" * 321, "at most 320"),
        ("image.revision", ["a"], "is not text, but a list"),
        ("clustr", {}, "did you mean cluster?"),
        ("key", "x", "did you mean keys?"),
        ("podSubnet", "10.1.0.0/16", "belongs under cluster"),
        ("cluster.pod_subnet", "10.1.0.0/16", "did you mean podSubnet?"),
        ("cluster.DNS", [], "did you mean dns?"),
        ("cluster.localDns", True, "did you mean localDNS?"),
        ("image.zzz", 1, "use one of flavor, source, mirror, revision"),
        ("upgrade.deltas", "x", "write true or false"),
        ("cluster.cni", "calico", "bridge"),
    ],
)
def test_one_bad_value_is_one_mistake_at_its_key(path, value, words):
    (mistake,) = refusal(raw({path: value})).mistakes
    assert mistake.path == path
    assert words in str(mistake)


METAL = {"devices.w1.board": "mono-gateway", "devices.w1.address": "192.168.1.20/24"}


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"devices.cp1.role": "worker"}, "devices", "neither a control plane nor `join`"),
        ({"devices.w1.board": "mono-gateway"}, "devices.w1.address", "is missing"),
        (METAL | {"devices.w1.gateway": "192.168.2.1"}, "devices.w1.gateway", "192.168.1.0/24"),
        (METAL | {"devices.w1.gateway": "192.168.1.20"}, "devices.w1.gateway", "not another host"),
        (METAL | {"devices.cp1.address": "192.168.1.20/16"}, "devices.w1.address", "also devices.cp1.address"),
        (METAL | {"cluster.serviceSubnet": "192.168.0.0/16"}, "cluster.serviceSubnet", "devices.w1.address"),
        (
            {"devices.cp1.address": "10.244.0.2/24", "devices.w1.address": "10.244.0.3/24"},
            "cluster.podSubnet",
            "overlaps 10.244.0.0/24",
        ),
        (
            workers(1)
            | {"devices.cp1.address": "10.1.0.2/24", "devices.w1.address": "10.0.0.3/24"}
            | {"devices.n0.address": "10.0.0.4/24"},
            "devices.cp1.address",
            "is not in 10.0.0.0/24",
        ),
        (workers(249), "devices", "has 251 entries; give at most 250"),
        ({"cluster.dns": ["10.0.0.1", "127.0.0.53"]}, "cluster.dns[1]", "loopback"),
        ({"cluster.authorizedKeys": PUBLIC[:-8]}, "cluster.authorizedKeys[0]", "not an OpenSSH public key"),
        ({"cluster.authorizedKeys": f"{PUBLIC}\n{PUBLIC}"}, "cluster.authorizedKeys[0]", "one line"),
        ({"devices.w1.taints": ["a=b"]}, "devices.w1.taints[0]", "key=value:Effect"),
        ({"devices.w1.taints": [{"a=b": "NoSchedule"}]}, "devices.w1.taints[0]", "in quotes"),
        ({"devices.w1.taints": ["a=b:NoExecute", "a:NoExecute"]}, "devices.w1.taints[1]", "taints[0]"),
        ({"devices.w1.labels": {"a ": ""}}, 'devices.w1.labels["a "]', "blanks"),
        *[
            ({"devices.w1.labels": {key: ""}}, f'devices.w1.labels["{key}"]', "a prefix of your own")
            for key in ("node-role.kubernetes.io/worker", "k8s.io/a", "monok8s.io/a")
        ],
        # Each of these could set off a second complaint.
        ({"version": ABSENT, "verison": "1.33.4"}, "verison", "did you mean version?"),
        ({"devices.cp1.role": ABSENT, "devices.cp1.Role": "control-plane"}, "devices.cp1.Role", "did you mean role?"),
        ({"devices.cp1.role": "worker", "join": {"endpoint": "a"}}, "join", "neither joinToken nor joinKubeconfig"),
        ({"devices.w1.board": "mono-gateway", "devices.w1.adress": "10.0.0.2/24"}, "devices.w1.adress", "address?"),
        ({"devices.w1.address": "10.244.0.2/24", "cluster.podsubnet": "10.1.0.0/16"}, "cluster.podsubnet", "podSubnet"),
        ({"devices.w1.address": "10.244.0.2/24", "clustr": {"podSubnet": "10.1.0.0/16"}}, "clustr", "cluster?"),
    ],
)
def test_one_bad_combination_is_one_mistake(changes, path, words):
    (mistake,) = refusal(raw(changes)).mistakes
    assert mistake.path == path
    assert words in str(mistake)


def test_the_largest_fleet_fits_the_default_pod_subnet():
    assert len(parse_config(raw(workers(248))).devices) == 250


def test_a_dotted_key_set_without_path_is_explained():
    assert "pulumi config set --path" in str(refusal(raw({}) | {"cluster.name": "home"}))


def test_all_mistakes_come_at_once():
    changes = {
        "version": "1.3",
        "imag": {},
        "devices.cp1": {"role": "worker", "board": "lab", "address": "10.0.0.2/24", "generation": "x"},
        "devices.W2": {"role": "worker", "board": "lab", "address": "10.0.0.2/24"},
        "cluster": {"podSubnet": "10.96.0.0/16", "cni": "calico"},
    }
    error = refusal(raw(changes))
    assert sorted(mistake.path for mistake in error.mistakes) == [
        *("cluster.cni", "cluster.podSubnet", "devices", "devices.W2", "devices.W2.address"),
        *("devices.cp1.generation", "imag", "version"),
    ]
    assert str(error).splitlines()[1:] == [f"- {mistake}" for mistake in error.mistakes]


@pytest.mark.parametrize("path", ["cluster.authorizedKeys", "cluster.name", "devices.w1.board", "version", "cluster"])
@pytest.mark.parametrize("text", [PRIVATE, PRIVATE.replace("\n", " ")], ids=["lines", "one-line"])
def test_a_private_key_is_never_shown(path, text):
    message = str(refusal(raw({path: text})))
    assert not any(line[:16] in message for line in PRIVATE.splitlines())


@pytest.mark.parametrize("key", ["joinToken", "joinKubeconfig", "jointoken", "version", "cluster"])
def test_a_secret_is_never_shown(key):
    error = refusal(raw({key: {"name": "Hunter_2"}}), secret=[key])
    assert [mistake.path for mistake in error.mistakes] == [key]
    assert "hunter" not in str(error).lower()


def test_keys_must_be_secret_and_stay_out_of_the_result():
    given = raw({"keys": "hunter2"})
    assert parse_config(given, secret=["keys"]) == parse_config(given) == parse_config(raw({}))
    message = str(refusal(given, secret=[]))
    assert "keys: is not marked secret" in message
    assert "hunter2" not in message


@pytest.mark.slow
def test_junk_gives_a_stable_config_or_a_printable_refusal():
    rng = random.Random(1)
    paths = ["version", "devices", "devices.cp1.address", *FULL]
    paths += [f"{section}.{key}" for section, keys in FULL.items() for key in keys]
    atoms = [
        None,
        True,
        0,
        -1,
        10**30,
        1.5,
        float("nan"),
        "",
        " ",
        "\0",
        "\ud800",
        "a\u2028b",
        "\u0663",
        "a:" + "9" * 99,
    ]
    atoms += ["lab", "worker", "10.0.0.2/24", "10.0.0.0/8", "0.0.0.0/0", "a=b:NoSchedule", "/", "ssh-rsa AAAA", PUBLIC]

    def junk(depth=0):
        kind = rng.randrange(3 if depth > 1 else 5)
        if kind == 3:
            return [junk(depth + 1) for _ in range(rng.randrange(3))]
        if kind == 4:
            return {str(rng.choice([*atoms, "role", "board"])): junk(depth + 1) for _ in range(rng.randrange(3))}
        return rng.choice(atoms)

    accepted = 0
    for _ in range(2000):
        # Children first, so that a parent's junk replaces them.
        chosen = sorted(rng.sample(paths, rng.randint(1, 2)), key=len, reverse=True)
        try:
            config = parse_config(raw({path: junk() for path in chosen}))
        except ConfigError as error:
            assert all(str(mistake).isprintable() and all(mistake) for mistake in error.mistakes)
        else:
            accepted += 1
            assert parse_config(raw(msgspec.to_builtins(config) | {"version": str(config.version)})) == config
    assert 50 < accepted < 1950


def test_the_types_do_not_need_pulumi():
    code = "import sys, monok8s_pulumi.config; print('pulumi' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
