"""A StorageClass whose volumes are directories on the nodes, from local-path-provisioner."""

import json
from collections.abc import Iterator

from monok8s.addons.optional.addon import Facts, OptionalAddon, probes, reads
from monok8s.base import paths, schema
from monok8s.model.workloads import Object, field, rule, variable

_NAME, _CONFIG = "local-path-provisioner", "local-path-config"
_EVERY_OTHER_NODE = "DEFAULT_PATH_FOR_NON_LISTED_NODES"


def _places(settings: Object, facts: Facts) -> list[Object]:
    volume = settings.get("volume")
    own = {node: paths.VOLUMES / str(volume) / "local-path" for node, has in facts.volumes.items() if volume in has}
    return [
        {"node": node, "paths": [str(path)]} for node, path in (own | {_EVERY_OTHER_NODE: paths.LOCAL_PATH}).items()
    ]


class Storage(OptionalAddon):
    name, title, program, namespace = "storage", "the StorageClass local-path", _NAME, "local-path-storage"
    fields = {"volume": schema.text}
    loss = "Its volumes keep their data, and pods keep using them; no new one is made, and none is deleted"

    def faults(self, settings: Object, facts: Facts) -> Iterator[schema.Fault]:
        known = sorted({name for names in facts.volumes.values() for name in names})
        if "volume" in settings and settings["volume"] not in known:
            fix = f"use {' or '.join(known)}" if known else "add it to a device's `volumes`, or remove it"
            yield schema.Fault(("volume",), "is no volume of any device", fix)

    def _configuration(self, settings: Object, facts: Facts) -> Object:
        helper = {
            "priorityClassName": "system-node-critical",
            # It must run wherever the volume's pod does.
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "helper-pod", "image": self.image, "imagePullPolicy": "Never"}],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "helper-pod"}, "spec": helper}
        data = {
            "config.json": json.dumps({"nodePathMap": _places(settings, facts)}),
            "helperPod.yaml": json.dumps(pod),
            # Any user of a pod may write to its volume, so only root may enter the directory above.
            "setup": 'cd "${VOL_DIR%/*}" && busybox chmod 700 . && mkdir -p -m 777 "$VOL_DIR" && busybox sync .\n',
            "teardown": 'rm -rf "$VOL_DIR"\n',
        }
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.about(_CONFIG), "data": data}

    def manifests(self, settings: Object, facts: Facts) -> list[Object]:
        writing = ("create", "patch", "update", "delete")
        cluster_rules = [
            reads("", "nodes", "persistentvolumeclaims", "persistentvolumes"),
            reads("storage.k8s.io", "storageclasses"),
            rule("", "persistentvolumes", *writing),
            rule("", "events", "create", "patch"),
        ]
        rules = [reads("", "configmaps", "pods", "pods/log"), rule("", "pods", *writing)]
        container = {
            "args": ["start", "--config=/etc/config/config.json", f"--service-account-name=monok8s-{_NAME}"],
            "env": [field("POD_NAMESPACE", "metadata.namespace"), variable("CONFIG_MOUNT_PATH", "/etc/config")],
            "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
            **probes(8080, "/health", "/ready"),
        }
        # A `local` volume that is gone fails its pod. A `hostPath` one would come back empty.
        notes = {"storageclass.kubernetes.io/is-default-class": "true", "defaultVolumeType": "local"}
        return [
            *self.access(_NAME, cluster_rules, rules),
            self._configuration(settings, facts),
            self.workload(
                "Deployment", _NAME, container, {"volumes": [{"name": "config", "configMap": {"name": _CONFIG}}]}
            ),
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": "local-path", "annotations": notes},
                "provisioner": "rancher.io/local-path",
                "volumeBindingMode": "WaitForFirstConsumer",
            },
        ]
