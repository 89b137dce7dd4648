"""The Pulumi program under test: it makes the resources that resources.json describes."""

import json
from pathlib import Path

import pulumi
import pulumi_command
import pulumi_docker

TYPES = {
    "command": pulumi_command.local.Command,
    "remote": pulumi_command.remote.Command,
    "image": pulumi_docker.Image,
}
made = {}


def resolve(value):
    match value:
        case {"secret": inner}:
            return pulumi.Output.secret(resolve(inner))
        case {"stdout_of": name}:
            return made[name].stdout
        case list():
            return [resolve(item) for item in value]
    return value


for name, inputs in json.loads(Path("resources.json").read_text()).items():
    kind = inputs.pop("type", "command")
    after = [made[other] for other in inputs.pop("after", [])]
    options = pulumi.ResourceOptions(depends_on=after, **inputs.pop("options", {}))
    made[name] = TYPES[kind](name, opts=options, **{key: resolve(value) for key, value in inputs.items()})
    # `apply` runs only on a known value.
    result = made[name].repo_digest if kind == "image" else made[name].stdout
    result.apply(lambda _, name=name: Path("known", name).touch())
    if kind == "command":
        made[name].stdin.apply(lambda text, name=name: text == "" and pulumi.log.info(f"{name} has an empty stdin"))
