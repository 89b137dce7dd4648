"""A new user's machine: a copy of the checkout with a state of its own, driven only by the documented commands."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[3]
IMAGE = "localhost/monok8s/node-control:local"


def eventually(check, what, timeout=300, interval=0.5):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(interval)
    return result


def is_ready(resource):
    conditions = resource["status"].get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def alarms(output):
    """The prebuilt versions of Kubernetes are past their end of life, so that warning is true."""
    found = re.findall(r"(?im)^.*(?:\bwarning:|\bforbidden\b|\b404 page|\bHTTP 404).*$", output)
    return [line for line in found if "its end of life" not in line]


class Workstation:
    def __init__(self, folder, stack, **variables):
        self.stack, self.checkout, self.state = stack, folder / "checkout", folder / "state"
        self.transcript = []
        self.stack_file = self.checkout / f"Pulumi.{stack}.yaml"
        self.lock_file = self.checkout / "monok8s.lock.json"
        self.check_out(ROOT)
        self.reset_configuration()
        # The developer's own backend and cluster must be out of reach.
        foreign = "PULUMI_|KUBECONFIG|MONOK8S_LOCK"
        inherited = {name: value for name, value in os.environ.items() if not re.match(foreign, name)}
        own = {"MONOK8S_STATE": str(self.state), "PULUMI_CREDENTIALS_PATH": str(folder / "credentials")}
        self._bare = inherited | own | variables
        self.environment = self._bare

    def check_out(self, source):
        """As a pull would: the stack's file, the lock file and the virtualenv stay."""
        for old in set(self.checkout.glob("*")) - {self.stack_file, self.lock_file, self.checkout / ".venv"}:
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        personal = ("Pulumi.*.yaml", "*.work", self.lock_file.name)
        litter = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "out", *personal)
        shutil.copytree(source, self.checkout, ignore=litter, dirs_exist_ok=True)

    def reset_configuration(self):
        self.stack_file.write_text(
            'config:\n  monok8s:version: "1.33.4"\n  monok8s:devices:\n'
            "    cp1: {role: control-plane, board: lab}\n    w1: {role: worker, board: lab}\n"
        )

    def start(self, *command, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(command, cwd=self.checkout, env=self.environment, text=True, **pipes)

    def attempt(self, *command, stdin="", timeout=7200):
        """With empty caches, one command may compile both a kernel and Kubernetes."""
        result = subprocess.run(
            command,
            cwd=self.checkout,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        self.transcript.append(result.stderr)
        return result

    def run(self, *command, stdin=""):
        result = self.attempt(*command, stdin=stdin)
        assert result.returncode == 0, f"{command} failed:\n{result.stdout[-6000:]}\n{result.stderr[-3000:]}"
        return result.stdout

    def logged(self, *command, fails=False):
        """For a command whose whole output a user may paste anywhere."""
        result = self.attempt(*command)
        output = result.stdout + result.stderr
        self.transcript.append(output)
        if bool(result.returncode) != fails or "Traceback" in output:
            raise AssertionError(f"{command} ended with {result.returncode}:\n{output[-8000:]}")
        return output

    def make(self, target, fails=False):
        activated, self.environment = self.environment, self._bare
        output = self.logged("make", target, f"STACK={self.stack}", fails=fails)
        self.environment = activated
        if target == "up":
            self.activate()
        return output

    def activate(self):
        self.environment = self._bare
        listing = self.run("bash", "-c", ". ./activate && env -0")
        self.environment = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)

    def select_stack(self, *options):
        """As in a new checkout beside a state that has the stack."""
        self.make("venv")
        tools = (".venv/bin/python", "-m", "tools", "run", "everything")
        self.run(*tools, "pulumi", "stack", "select", self.stack, *options)
        self.activate()

    def up(self, fails=False):
        return self.logged("pulumi", "up", "--yes", "--non-interactive", fails=fails)

    def preview(self):
        return self.logged("pulumi", "preview", "--non-interactive")

    def kill_up_at(self, text):
        """Runs `pulumi up` until it prints the text, and ends it as a lost workstation would."""
        with self.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", start_new_session=True) as up:
            lines = []
            assert any(lines.append(line) or text in line for line in up.stdout), "".join(lines[-60:])
            # Plugins have process groups of their own.
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError):
                    if int(stat.read_text().rpartition(")")[2].split()[3]) == up.pid:
                        os.kill(int(stat.parent.name), signal.SIGKILL)

    def configure(self, **keys):
        """As in an editor. A map is merged into the one that is there, and None removes a key."""
        document = yaml.safe_load(self.stack_file.read_text())
        for key, value in keys.items():
            if isinstance(value, dict):
                merged = document["config"].get(f"monok8s:{key}", {}) | value
                value = {name: item for name, item in merged.items() if item is not None}
            document["config"][f"monok8s:{key}"] = value
        self.stack_file.write_text(yaml.safe_dump(document))

    def changes(self):
        """What a preview would do, by resource name."""
        steps = json.loads(self.run("pulumi", "preview", "--json"))["steps"]
        return {step["urn"].rpartition("::")[2]: step["op"] for step in steps if step["op"] != "same"}

    def ssh(self, device, *command):
        return self.run("monok8s", "ssh", device, "--", *command).strip()

    def device_status(self, device):
        result = self.attempt("monok8s", "ssh", device, "--", "ctl", "status")
        return json.loads(result.stdout) if result.returncode == 0 else {}

    def get(self, *what):
        """Nothing while the API is away."""
        result = self.attempt("kubectl", "get", *what, "--output=json", "--request-timeout=5s")
        return json.loads(result.stdout) if result.returncode == 0 else {}

    def api_version(self):
        result = self.attempt("kubectl", "get", "--raw=/version", "--request-timeout=5s")
        return result.stdout and json.loads(result.stdout)["gitVersion"]

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.get("nodes").get("items", [])}

    def container(self, device):
        return f"monok8s-{self.stack}.{device}"

    def at_console(self, device, line):
        """Needs no network and no sshd. Nothing while the device is between two boots."""
        printed = self.attempt("docker", "exec", self.container(device), "sh", "-c", line).stdout.strip()
        # Docker prints its own failure as if the command had.
        return "" if printed.startswith(("OCI runtime exec failed", "cannot exec in")) else printed

    def set_trial_deadline(self, device, seconds):
        self.beside_disk(device, "sh", "-c", f"echo {seconds} > /disk/trial-deadline")

    def beside_disk(self, device, program, *arguments):
        """Runs a program on the device's disk file, /disk/disk.img, from outside the device."""
        name = self.container(device)
        image = self.run("docker", "inspect", "--format={{.Image}}", name).strip()
        options = ("--rm", "--network=none", f"--volume={name}:/disk", f"--entrypoint={program}")
        return self.run("docker", "run", *options, image, *arguments)

    def leftovers(self):
        label = f"--filter=label=io.monok8s.lab=monok8s-{self.stack}"
        kinds = (("ps", "--all"), ("network", "ls"), ("volume", "ls"))
        return [name for kind in kinds for name in self.run("docker", *kind, "--quiet", label).split()]

    def discard(self):
        if (self.checkout / ".venv").exists():
            self.attempt(str(self.checkout / ".venv/bin/monok8s"), "lab", "remove", f"--stack={self.stack}")
            # The copy's virtualenv is in the shared cache.
            shutil.rmtree((self.checkout / ".venv").resolve().parent)


def lab(tmp_path_factory, name, version):
    """For a module's fixture."""
    machine = Workstation(tmp_path_factory.mktemp(name), f"test-{name}")
    machine.configure(version=version)
    # A run that was killed leaves its lab.
    machine.make("down")
    yield machine
    if not os.environ.get("KEEP_LAB"):
        machine.discard()
