import json
import shlex
import shutil
import stat

import pytest

from tools import files
from tools.testing import servers


def test_it_makes_and_selects_state_stack_and_kubeconfig(checkout):
    written = checkout.stack_file.read_text()
    env = checkout.activated(". ./activate; export STACK=$(pulumi stack --show-name)")
    assert env["STACK"] == "dev"
    assert env["PULUMI_BACKEND_URL"] == f"file://{checkout.state}"
    assert env["MONOK8S_CACHE"] == str(checkout.cache)
    assert env["KUBECONFIG"] == f"{checkout.cache}/kubeconfigs/dev.yaml"
    assert "DOCKER_HOST" not in env
    assert checkout.calls() == ["monok8s kubeconfig"]
    passphrase = checkout.state / "passphrase"
    assert stat.S_IMODE(passphrase.stat().st_mode) == 0o600
    assert passphrase.read_text().strip() not in str(env)
    assert checkout.stack_file.read_text().startswith(written)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_it_works_from_another_folder(checkout, shell):
    program = shutil.which(shell) or pytest.skip(f"needs {shell}")
    env = checkout.activated('cd ..; . "a checkout/activate"', program)
    assert env["PATH"].startswith(f"{checkout.cache}/checkouts/")
    assert env["PWD"] == str(checkout.root.parent)


def test_activating_again_follows_the_new_choices_and_repeats_nothing(checkout):
    env = checkout.activated('. ./activate; export MONOK8S_STATE="$HOME/other"; . ./activate')
    assert env["PULUMI_BACKEND_URL"] == f"file://{checkout.home}/other"
    folders = env["PATH"].split(":")
    assert len(folders) == len(set(folders))


def test_the_selected_stack_stays_selected(checkout):
    env = checkout.activated(". ./activate; pulumi stack init other >&2; . ./activate")
    assert env["KUBECONFIG"].endswith("/other.yaml")


def test_a_users_own_settings_are_kept(checkout):
    own = {"PULUMI_HOME": f"{checkout.home}/own", "PULUMI_CONFIG_PASSPHRASE": "", "DOCKER_HOST": "unix://own.sock"}
    checkout.env |= own
    env = checkout.activated()
    assert own.items() <= env.items()
    assert "PULUMI_CONFIG_PASSPHRASE_FILE" not in env
    assert not (checkout.state / "passphrase").exists()


@pytest.mark.parametrize("chosen_by", ["variable", "login", "project"])
def test_a_users_own_backend_is_kept_and_left_empty(checkout, chosen_by):
    url = f"file://{checkout.home}/backend"
    (checkout.home / "backend").mkdir()
    if chosen_by == "variable":
        checkout.env["PULUMI_BACKEND_URL"] = url
    elif chosen_by == "project":
        with (checkout.root / "Pulumi.yaml").open("a") as file:
            file.write(f"backend: {{url: '{url}'}}\n")
    else:
        files.write(checkout.home / ".pulumi/credentials.json", json.dumps({"current": url}))
    output = checkout.shell(". ./activate; pulumi whoami --verbose; pulumi stack ls --json").stdout
    assert url in output
    assert output.endswith("[]\n")
    assert not checkout.state.exists()


@pytest.mark.parametrize("is_ours", [False, True])
def test_an_encrypted_login_is_a_login_unless_it_is_to_our_own_state(checkout, is_ours):
    """The pinned CLI is too old to encrypt a login, so a stand-in answers for it."""
    envelope = {"$pulumiSecureStore": 1, "backend": "linux-secretservice", "algo": "a", "nonce": "b", "data": "c"}
    files.write(checkout.home / ".pulumi/credentials.json", json.dumps(envelope))
    checkout.state.mkdir(parents=True)
    who = json.dumps({"url": f"file://{checkout.state}" if is_ours else "https://pulumi.example/me"})
    checkout.program("pulumi", f"case $* in *whoami*) echo '{who}';; version) echo v3.277.0;; *) echo [];; esac")
    env = checkout.activated()
    assert ("PULUMI_BACKEND_URL" in env, (checkout.state / "passphrase").exists()) == (is_ours, is_ours)


@pytest.mark.skipif(not servers.are_pinned(), reason="no Docker client is pinned for this processor")
@pytest.mark.parametrize("chosen_by", ["export DOCKER_CONTEXT=far", "docker context use far"])
def test_a_docker_context_reaches_the_plugin_until_it_is_left(checkout, chosen_by):
    checkout.program("docker", f'exec {shlex.quote(str(servers.program("docker")))} "$@"')
    host = f"unix://{checkout.home}/far.sock"
    script = f"docker context create far --docker host={host} >&2; {chosen_by} >&2; . ./activate"
    script += '; echo "FAR=$DOCKER_HOST"; unset DOCKER_CONTEXT; docker context use default >&2; . ./activate'
    env = checkout.activated(script)
    assert (env["FAR"], env.get("DOCKER_HOST")) == (host, None)


def test_a_users_old_cli_is_passed_over(checkout):
    checkout.program("old/pulumi", "echo v3.99.0")
    checkout.env["PATH"] = f"{checkout.home}/bin/old:{checkout.env['PATH']}"
    result = checkout.shell(". ./activate; pulumi version")
    assert "is not Pulumi 3.125 or later" in result.stderr
    assert "3.99" not in result.stdout


def test_before_set_up_it_says_what_to_run(checkout):
    (checkout.root / ".venv").unlink()
    assert "make setup" in checkout.shell(". ./activate", ok=False).stderr


@pytest.mark.parametrize(("shell", "script"), [("sh", ". ./activate"), ("bash", 'cd ..; . "a checkout/activate"')])
def test_with_a_file_of_keys_it_needs_no_pulumi_and_makes_no_state(checkout, shell, script):
    checkout.program("pulumi", 'echo monok8s has asked pulumi >> "$HOME/calls"')
    (checkout.home / "calls").touch()
    env = checkout.activated(f"export MONOK8S_KEYS=keys.json; {script}", shell)
    assert env["MONOK8S_KEYS"] == f"{env['PWD']}/keys.json"
    assert env["KUBECONFIG"].startswith(f"{checkout.cache}/kubeconfigs/keys-")
    assert checkout.calls() == [] and not checkout.state.exists()
