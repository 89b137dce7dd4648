"""The commands behind the Makefile's targets and `activate`."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from tools import environment, files, places, process
from tools.console import SetupError, exit_with, say
from tools.docker import buildhost, emulation, engine
from tools.programs import clients, kubectl
from tools.pulumi import backend, plugins, stacks
from tools.testing import lint, servers, suites, testtools

Step = Callable[[], None]

PREVIEW: list[Step] = [partial(plugins.ensure, ["command", "docker"]), clients.ensure_ssh]
UP: list[Step] = [partial(plugins.ensure, ["kubernetes"]), *PREVIEW, engine.ensure]
NEEDS: dict[str, list[Step]] = {
    "release": [engine.ensure],
    "test": [*PREVIEW, servers.ensure, testtools.ensure],
    "everything": [*UP, kubectl.ensure, testtools.ensure],
    "test-full": [*UP, kubectl.ensure, servers.ensure, testtools.ensure],
}


def _kubectl_for(stack: str) -> Step:
    config = stacks.unchecked_config(stack)
    return partial(kubectl.ensure, str(config.get("version", "")), offline=bool(config.get("bundle")))


def _kubectl_for_build_env() -> None:
    # Slow to import, and only this needs them.
    from monok8s.base.errors import Failure
    from monok8s_pulumi.standalone import buildenv

    try:
        kubectl.ensure(buildenv.version(buildenv.read()))
    except Failure as failure:
        raise SetupError(f"{failure}.", "Then run it again.") from None


def needs_of(stack: str) -> list[Step]:
    """A stack that names a `bundle` runs with no network, and needs Docker only for a lab."""
    config = stacks.unchecked_config(stack)
    if not config.get("bundle"):
        return [*UP, _kubectl_for(stack)]
    has_lab = isinstance(devices := config.get("devices"), dict) and any(map(stacks.is_emulated, devices.values()))
    keep_plugins = partial(plugins.ensure, ["kubernetes", "command", "docker"], keep=True)
    return [keep_plugins, clients.ensure_ssh, _kubectl_for(stack), *([engine.ensure] if has_lab else [])]


def set_up(steps: Sequence[Step] = (), *, pulumi: bool = True) -> None:
    """Installs Pulumi and its backend, then runs `steps` in parallel, so that downloads overlap the Go build."""
    if pulumi:
        clients.ensure_pulumi()
        backend.ensure()
    failures = 0
    with ThreadPoolExecutor(len(steps) or 1) as pool:
        for step in as_completed([pool.submit(step) for step in steps]):
            try:
                step.result()
            except SetupError as error:
                # Reported at once, so that the user can fix it while the build continues.
                say(f"error: {error}")
                failures += 1
    if failures:
        raise SystemExit(1)
    # The steps may have started an engine, or found that plugins cannot be downloaded.
    environment.enter()


def foreground(*command: str, quiet: bool = False) -> int:
    with subprocess.Popen(command, cwd=places.ROOT, stdout=subprocess.DEVNULL if quiet else None) as child:
        # Ctrl-C reaches the child too, which decides how to stop.
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
        child.wait()
        signal.signal(signal.SIGINT, previous)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def setup(name: str) -> int:
    stackless = bool(os.environ.get(environment.KEYS))
    steps = [clients.ensure_ssh, _kubectl_for_build_env, engine.ensure] if stackless else needs_of(name)
    set_up(steps, pulumi=not stackless)
    emulation.notice()
    buildhost.notice_loop_devices()
    say("Set up, with no Pulumi. Next: . ./activate" if stackless else "Set up. Next: make up, or . ./activate")
    return 0


def _prepare(needs: str) -> None:
    set_up(NEEDS[needs], pulumi=needs != "release")
    # Container images often set this. The tests start Python hundreds of times, and each would compile its imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def run(needs: str, command: list[str]) -> int:
    _prepare(needs)
    return foreground(*command)


def run_suite(target: str, options: list[str]) -> int:
    _prepare(suites.SUITES[target].needs)
    return suites.run(target, options, foreground)


def _preview_and_ask(name: str, reason: str) -> None:
    if failure := foreground("pulumi", "preview", "--non-interactive", "--stack", name):
        raise SystemExit(failure)
    say(f"{reason}.\nType yes to make these changes:")
    if sys.stdin.readline().strip().lower() not in ("yes", "y"):
        raise SetupError("Nothing was changed.", f"Answer yes; or in a script, run: echo yes | make up STACK={name}")


def up(name: str) -> int:
    os.environ.pop(environment.KEYS, None)
    set_up(needs_of(name))
    stacks.select(name, stacks.existing())
    environment.select_kubeconfig(name)
    if reason := stacks.why_not_a_lab(name):
        _preview_and_ask(name, reason)
    failure = foreground("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack", name)
    return failure or foreground("monok8s", "kubeconfig", quiet=True)


def conformance(name: str, options: list[str]) -> int:
    set_up()
    stacks.select(name, stacks.existing())
    if reason := stacks.why_not_a_lab(name):
        raise SetupError(f"{reason}. The suite evicts pods and fills nodes.", "Name a lab: make conformance STACK=dev")
    return up(name) or foreground(sys.executable, "-m", "tools.conformance", name, *options)


def down(name: str) -> int:
    set_up()
    known = stacks.existing()
    stack = stacks.find(name, known)
    is_up = bool(stack and stack.resources)
    in_use = [each.name for each in stacks.same_named(name, known) if each.resources]
    if in_use and not is_up:
        cause = f"The stack {name} has no resources, and the lab of that name belongs to {in_use[0]}."
        raise SetupError(cause, f"To remove it, run: make down STACK={in_use[0]}")
    any_engine = partial(engine.ensure, any_kind=True)
    if stack and is_up:
        backend.drop_orphaned_salt(stacks.file_of(name))
        stacks.require_lab_only(stack)
        set_up([any_engine if step is engine.ensure else step for step in needs_of(name)])
        if failure := foreground("pulumi", "destroy", "--yes", "--skip-preview", "--non-interactive", "--stack", name):
            return failure
    else:
        set_up([any_engine])
    if len(in_use) > 1:
        say(f"The lab is not removed, since these stacks share its name: {', '.join(in_use)}")
        return 0
    return foreground("monok8s", "lab", "remove", "--stack", name)


def _select_stack() -> str:
    set_up()
    known = stacks.existing()
    name = next((stack.name for stack in known if stack.selected), stacks.DEFAULT)
    # Activating creates no stack in the user's own backend.
    if backend.is_in_use() or stacks.find(name, known):
        stacks.select(name, known)
    kubeconfig = environment.select_kubeconfig(name)
    if len(stacks.same_named(name, known)) > 1:
        # It may belong to the other stack of this name.
        kubeconfig.unlink(missing_ok=True)
    if not kubeconfig.exists():
        process.ask(["monok8s", "kubeconfig"])
    return name


def activate(shell_environment: dict[str, str]) -> int:
    if not places.virtualenv().exists():
        raise SetupError(f"This checkout is not set up in {places.cache()}.", "Run: make setup")
    trouble = "no stack is selected"
    try:
        if os.environ.get(environment.KEYS):
            environment.select_keys()
        else:
            name, trouble = _select_stack(), "kubectl may not suit the cluster"
            _kubectl_for(name)()
    except SetupError as error:
        # Activate anyway: the user needs the tools to fix this.
        say(f"warning: {trouble}. {error}")
    print(environment.as_shell(shell_environment))
    return 0


def _link_virtualenv() -> None:
    """Links .venv to this virtualenv. Pulumi.yaml names .venv, and a fresh clone of the project has none."""
    link = places.project() / ".venv"
    if sys.prefix != sys.base_prefix and not link.exists():
        files.link(link, places.virtualenv())


def project_main() -> int:
    """`monok8s-setup`. A project of `monok8s new` has no make, so its `activate` is the whole set-up."""
    text = "Sets up the project in this directory, and prints the variables that select it. `. ./activate` runs this."
    argparse.ArgumentParser(prog="monok8s-setup", description=text).parse_args()
    if not (places.project() / "Pulumi.yaml").exists():
        raise SetupError(f"{places.project()} has no Pulumi.yaml.", "Go to a project's directory, or run: monok8s new")
    shell_environment = dict(os.environ)
    environment.enter()
    _link_virtualenv()
    try:
        set_up(needs_of(name := _select_stack()))
        environment.select_kubeconfig(name)
    except (SetupError, SystemExit) as error:
        # Activate anyway: the user needs the tools to fix this. A failed step has already printed its error.
        cause = f" {error}" if isinstance(error, SetupError) else ""
        say(f"warning: the set-up is not finished; correct that, and run `. ./activate` again.{cause}")
    print(environment.as_shell(shell_environment))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools", description=__doc__)
    commands = parser.add_subparsers(dest="action", required=True)
    for action in ("activate", "build-host", "lint"):
        commands.add_parser(action)
    for action in ("up", "down"):
        commands.add_parser(action).add_argument("stack")
    commands.add_parser("setup").add_argument("stack", nargs="?", default=stacks.DEFAULT)
    conforming = commands.add_parser("conformance")
    conforming.add_argument("stack")
    conforming.add_argument("options", nargs=argparse.REMAINDER)
    runner = commands.add_parser("run")
    runner.add_argument("needs", choices=NEEDS)
    runner.add_argument("command", nargs=argparse.REMAINDER)
    suite = commands.add_parser("suite")
    suite.add_argument("target", choices=suites.SUITES)
    suite.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    shell_environment = dict(os.environ)
    environment.enter()
    actions: dict[str, Callable[[], int]] = {
        "setup": lambda: setup(arguments.stack),
        "activate": lambda: activate(shell_environment),
        "build-host": buildhost.prepare,
        "lint": lint.check_all,
        "up": lambda: up(arguments.stack),
        "down": lambda: down(arguments.stack),
        "conformance": lambda: conformance(arguments.stack, arguments.options),
        "run": lambda: run(arguments.needs, arguments.command),
        "suite": lambda: run_suite(arguments.target, arguments.options),
    }
    return actions[arguments.action]()


if __name__ == "__main__":
    exit_with(main)
