"""Reads the configuration of the running Pulumi program."""

import pulumi
from pulumi.runtime import config as runtime_config

from monok8s_pulumi.config.checks import stray
from monok8s_pulumi.config.mistakes import ConfigError
from monok8s_pulumi.config.parse import parse_config
from monok8s_pulumi.config.schema import StackConfig
from monok8s_pulumi.workstation import project

# Tells Pulumi's language host that the program has explained its failure. After a RunError, CLI 3.125 adds
# "an unhandled error occurred".
_EXIT_ALREADY_REPORTED = 32


def load_config() -> StackConfig:
    """Ends the program, with every mistake logged, if there is one."""
    prefix = f"{pulumi.get_project()}:"
    # pulumi.Config cannot list keys, and a misspelt one has to be seen.
    names = {*runtime_config.get_config_env(), *runtime_config.CONFIG.get()}
    keys = {name.removeprefix(prefix): name for name in sorted(names) if name.startswith(prefix)}
    secret_names = runtime_config.get_config_secret_keys_env()
    mistakes = list(stray.of_another_project(names, pulumi.get_project()))
    if project_file := project.file():
        mistakes += stray.outside_config(stray.stack_file(project_file, pulumi.get_stack()))
    try:
        config = parse_config(
            {key: runtime_config.get_config(name) for key, name in keys.items()},
            secret=[key for key, name in keys.items() if name in secret_names or runtime_config.is_config_secret(name)],
        )
    except ConfigError as error:
        mistakes += error.mistakes
    if mistakes:
        pulumi.log.error(str(ConfigError(mistakes)))
        raise SystemExit(_EXIT_ALREADY_REPORTED)
    return config
