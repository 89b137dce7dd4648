"""Evaluates the real `__main__.py` under Pulumi's mocks, and keeps what it registers."""

import asyncio
import contextlib
import contextvars
import functools
import json
import runpy
from dataclasses import dataclass
from unittest import mock

import pulumi
from google.protobuf import json_format
from pulumi.runtime import mocks

from integration.components import canned_steps
from monok8s.base import documents
from monok8s_pulumi.steps import repair
from monok8s_pulumi.workstation import sources
from monok8s_pulumi.workstation.keys import StackKeys
from tools.offline_plugins import values

KEYS = StackKeys(stack_id="0123456789abcdef", access_seed=b"a" * 32, release_seed=b"r" * 32, host_seed=b"h" * 32)
KEYS_TEXT = documents.encode(KEYS).decode()
SECRETS = [canned_steps.TOKEN, *(value for name, value in json.loads(KEYS_TEXT).items() if name.endswith("Seed"))]
MARKED = ["monok8s:keys", "monok8s:joinToken", "monok8s:joinKubeconfig", "monok8s:consolePasswordHash"]
JOIN_TOKEN = "abcdef.0123456789abcdef"
COMMAND, IMAGE = "command:local:Command", "docker:index/image:Image"
DEVICES = {
    "cp1": {"role": "control-plane", "board": "lab"},
    "w1": {"role": "worker", "board": "lab"},
    "w2": {"role": "worker", "board": "lab"},
}


@dataclass
class Registered:
    type: str
    name: str
    inputs: dict
    request: object

    @property
    def step(self):
        return self.inputs["create"].split()[-1] if self.type == COMMAND else None

    @property
    def stdin(self):
        return values.reveal(self.inputs["stdin"])


class _Providers(pulumi.runtime.Mocks):
    def new_resource(self, args):
        if args.typ != COMMAND:
            return args.name, args.inputs
        step, request = args.inputs["create"].split()[-1], json.loads(values.reveal(args.inputs["stdin"]))
        # Only a preview asks the cluster, and this is none, so nothing dials the port.
        return args.name, {"stdout": KEYS_TEXT if step == "keys" else canned_steps.answer(step, request, api_port=0)}

    def call(self, args):
        raise AssertionError(f"the program calls {args.token}")


class _Monitor(mocks.MockMonitor):
    def __init__(self):
        super().__init__(_Providers())
        self.registered = {}

    def RegisterResource(self, request):
        response = super().RegisterResource(request)
        assert response.urn not in self.registered, "the engine refuses a duplicate, and the mocks do not"
        if request.type != "pulumi:pulumi:Stack":
            inputs = json_format.MessageToDict(request.object)
            self.registered[response.urn] = Registered(request.type, request.name, inputs, request)
        # The engine does this, and the mocks do not.
        for name in request.additionalSecretOutputs:
            response.object[name] = values.secret(response.object[name])
        return response


class Program:
    def __init__(self, registered):
        self._by_urn = registered
        self.resources = list(registered.values())
        self.commands = [resource for resource in self.resources if resource.type == COMMAND]

    def command(self, name):
        (found,) = (command for command in self.commands if command.name == name)
        return found

    def parent(self, resource):
        return self._by_urn.get(resource.request.parent)

    def inputs(self):
        return {(resource.type, resource.name): resource.inputs for resource in self.resources}

    def before(self, resource):
        """The names of all that the engine finishes first."""
        seen, waiting = set(), list(resource.request.dependencies)
        while waiting:
            if (urn := waiting.pop()) not in seen:
                seen.add(urn)
                waiting += self._by_urn[urn].request.dependencies
        return {self._by_urn[urn].name for urn in seen}


@functools.cache
def _evaluate(config):
    monitor = _Monitor()

    def run():
        pulumi.runtime.set_mocks(monitor.mocks, project="monok8s", stack="test", preview=False, monitor=monitor)
        pulumi.runtime.set_all_config({f"monok8s:{key}": value for key, value in config}, MARKED)
        pulumi.runtime.test(lambda: runpy.run_path(str(sources.ROOT / "__main__.py")) and None)()

    no_device = mock.patch.object(repair, "statuses", return_value={})
    with contextlib.chdir(sources.ROOT), no_device, asyncio.Runner() as runner:
        runner.get_loop()
        contextvars.Context().run(run)
    return Program(monitor.registered)


def evaluate(version="1.33.4", devices=DEVICES, **more):
    return _evaluate((("version", version), ("devices", json.dumps(devices)), *more.items()))


def evaluate_guest(*, kubeconfig, **more):
    join = json.dumps({"endpoint": "api.theirs.test", "caCertHash": f"sha256:{'0' * 64}"})
    secret = {"joinKubeconfig": canned_steps.kubeconfig(0)} if kubeconfig else {"joinToken": JOIN_TOKEN}
    return evaluate(devices={name: DEVICES[name] for name in ("w2", "w1")}, join=join, **secret, **more)
