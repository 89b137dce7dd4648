import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import pulumi
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.config import sections
from monok8s.config.rules.settings import SECRET_KEYS, Object, Order, Settings, SettingsStatus, given, merged
from monok8s_pulumi.config import ClusterConfig, DeviceConfig
from monok8s_pulumi.config.nodesettings import of_node, read_secrets
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.joins import Joins
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.outputs import as_run_error, call
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.resources.rollout import Rollout
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import Flashed
from monok8s_pulumi.steps.settings import SettingsRequest
from monok8s_pulumi.workstation.keys import StackKeys

_PROVIDERS = "credentialProviderSecrets"


@dataclass(frozen=True, kw_only=True)
class NodeSettingsArgs:
    fleet: Fleet
    cluster: ClusterConfig
    keys: Keys
    release: Release
    rollout: Rollout
    joins: Joins
    secrets: pulumi.Input[str] | None = None
    """The credential providers' variables by provider, as JSON or YAML, and as a secret."""


def settings_of(cluster: ClusterConfig, device: DeviceConfig) -> Settings:
    return replace(
        msgspec.convert(of_node(given(cluster), given(device)), Settings),
        kubelet=merged(cluster.kubelet, device.kubelet),
        credential_providers=cluster.credential_providers,
        credential_provider_dir=cluster.credential_provider_dir,
        local_dns=cluster.local_dns,
    )


def in_turn(devices: Mapping[str, DeviceConfig]) -> list[str]:
    """Orders the devices with workers first, so that a bad setting is found where it does least harm."""
    return sorted(devices, key=lambda device: (devices[device].role == "control-plane", device))


class NodeSettings(pulumi.ComponentResource):
    """Gives each node its settings, one after the other. A node that rolls them back ends the update."""

    def __init__(self, name: str, args: NodeSettingsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        configs = args.fleet.configs
        with as_run_error():
            wanted = {device: settings_of(args.cluster, configs[device]) for device in in_turn(configs)}
        # A step's request is secret as a whole, so these are what a preview's diff can show.
        shown = {device: settings.public for device, settings in wanted.items() if settings.digest}
        super().__init__("monok8s:index:NodeSettings", name, {"nodes": shown} if shown else None, opts)
        self._wanted, self._release = wanted, args.release.recipe.id
        # The logins are read here, so that a program need not pass each new secret on.
        texts = {key: pulumi.Config().get_secret(key) for key in SECRET_KEYS} | {_PROVIDERS: args.secrets}
        secrets = pulumi.Output.secret(texts).apply(
            lambda found: {key: read_secrets(key, str(text or "")) for key, text in found.items()}
        )
        after: list[pulumi.Resource] = [args.rollout, args.joins]
        for device in wanted:
            flashed = args.fleet.devices[device].flashed
            request: pulumi.Output[SettingsRequest] = call(
                self._request, keys=args.keys.value, device=flashed, name=device, secrets=secrets
            )
            own = step(
                f"{name}-{device}", "settings", request, self, after=after, secret_result=True, sees_last_result=True
            )
            after = [own]
        self.register_outputs({})

    async def _request(self, keys: StackKeys, device: Flashed, name: str, secrets: Object) -> SettingsRequest:
        settings = replace(
            wanted := self._wanted[name],
            credential_provider_secrets=secrets[_PROVIDERS],
            registry_credentials=secrets["registryCredentials"] or msgspec.UNSET,
            proxy_credentials=(wanted.proxy and secrets["proxyCredentials"]) or msgspec.UNSET,
            backup_credentials=(wanted.backup_storage and secrets["backupCredentials"]) or msgspec.UNSET,
        )
        request = SettingsRequest(keys=keys, host=device.host, order=Order(settings=settings))
        if not settings.digest:
            return request
        order = Order(settings=settings, stamp=await self._stamp(NodeClient(keys, device.host), settings))
        return replace(request, order=order, install=device.install, release=self._release)

    async def _stamp(self, node: NodeClient, settings: Settings) -> int:
        """Tells what will change. Pulumi runs a step only for a new request, so a node that differs gets one."""
        try:
            has = (await asyncio.to_thread(node.status)).settings or SettingsStatus()
        except Failure:
            # A device that was flashed a moment ago is still booting.
            return 0
        if has.digest == settings.digest and not has.fault:
            return has.stamp
        secret = " or ".join(key for key in SECRET_KEYS if key in settings.public)
        lines = sections.describe(has.given, settings.public) or [
            has.fault or f"new values of {secret} (may restart the kubelet or the container runtime)"
        ]
        pulumi.log.info("\n".join(f"{node.name}: {line}" for line in lines), self)
        return has.stamp + 1
