"""Finds the APIs, flags and feature gates that a cluster uses, and that a newer minor has removed."""

from collections.abc import Iterator, Mapping

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.config.rules import featuregates
from monok8s.kube.api import Object
from monok8s.model import minors
from monok8s.model.versions import Version

_METRIC = "apiserver_requested_deprecated_apis{"
_EDIT = "with `kubectl --namespace=kube-system edit configmap {}`"
_OF_THE_STACK = "if it is from the stack's extraArgs, with a `pulumi up` before you raise `version`"


class _Argument(Record, frozen=True):
    name: str
    value: str = ""


class _Program(Record, frozen=True):
    extra_args: tuple[_Argument, ...] | None = None


class _Etcd(Record, frozen=True):
    local: _Program = _Program()


class _Configuration(Record, frozen=True):
    """The parts of a ClusterConfiguration, or of kube-proxy's configuration, that hold flags and gates."""

    api_server: _Program = _Program()
    controller_manager: _Program = _Program()
    scheduler: _Program = _Program()
    etcd: _Etcd = _Etcd()
    feature_gates: dict[str, bool] | None = None


def _read(document: Object, name: str) -> _Configuration:
    try:
        return msgspec.convert(document, _Configuration)
    except msgspec.ValidationError as error:
        raise Failure(f"the ConfigMap kube-system/{name} is not valid ({error})") from None


def _name(minor: minors.KubernetesMinor) -> str:
    return "{}.{}".format(*minor.series)


def apis(node: str, metrics: str, target: Version) -> Iterator[str]:
    """From the metrics of the node's API server, which say themselves in which minor an API goes."""
    # Parsing all of the metrics takes seconds.
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(_METRIC))
    used = {
        (f"{labels['group']}/{labels['version']} {labels['resource']}".lstrip("/"), labels["removed_release"])
        for family in text_string_to_metric_families(lines)
        for labels in (sample.labels for sample in family.samples)
    }
    for api, removed in sorted(used):
        if removed and Version.parse(f"{removed}.0") <= target:
            yield (
                f"{removed} removes the API {api}, which a client has used on {node}. Move the client to a newer API "
                f"version. Then run `monok8s reboot {node}`, since its API server remembers the use until it restarts"
            )


def _gates(gates: Mapping[str, bool], minor: minors.KubernetesMinor, program: str) -> Iterator[str]:
    for gate, value in gates.items():
        if gate in minor.removed_gates.split():
            yield f"{_name(minor)} removes the feature gate {gate}, which is set for {program}"
        elif gate in (minor.gates_locked_off if value else minor.gates_locked_on).split():
            yield f"{_name(minor)} locks the feature gate {gate}, which is set to {str(value).lower()} for {program}"


def _of_kubeadm(cluster: _Configuration, minor: minors.KubernetesMinor) -> Iterator[str]:
    programs = {
        "kube-apiserver": cluster.api_server,
        "kube-controller-manager": cluster.controller_manager,
        "kube-scheduler": cluster.scheduler,
        "etcd": cluster.etcd.local,
    }
    for name, program in programs.items():
        for argument in program.extra_args or ():
            if f"--{argument.name}" in minor.removed_flags.get(name, "").split():
                yield f"{_name(minor)} removes the flag --{argument.name}, which is set for {name}"
            elif argument.name == "feature-gates" and name != "etcd":
                yield from _gates(featuregates.of_flag(argument.value), minor, name)
    for gate in cluster.feature_gates or ():
        if gate in minor.removed_kubeadm_gates.split():
            yield f"{_name(minor)} removes the feature gate {gate}, which is set for kubeadm"


def settings(kubeadm: Object, kube_proxy: Object, source: Version, target: Version) -> Iterator[str]:
    """Each flag or gate on which a program would exit, in any minor after the source's and up to the target's."""
    cluster, proxy = _read(kubeadm, "kubeadm-config"), _read(kube_proxy, "kube-proxy")
    for minor in minors.up_to(target):
        if minor.series > source.series:
            for cause in _of_kubeadm(cluster, minor):
                yield f"{cause}. Remove it {_EDIT.format('kubeadm-config')}, or {_OF_THE_STACK}"
            for cause in _gates(proxy.feature_gates or {}, minor, "kube-proxy"):
                yield f"{cause}. Remove it {_EDIT.format('kube-proxy')}"
