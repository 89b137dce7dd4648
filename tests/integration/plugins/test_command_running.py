"""Commands while they run: side by side, shown live, and ended with the run."""

import signal
from contextlib import suppress

import psutil

from integration.plugins.harness import offline_only, wait_for
from tools import process


def until(test):
    return f"timeout 60 sh -c 'until {test}; do sleep 0.05; done'"


def test_commands_run_side_by_side_and_show_lines_before_they_end(project):
    count = 12
    all_started = until(f"[ $(wc -l < ran) = {count} ]")
    text = f"echo started >> ran; {all_started} && echo all-$((6*7)) >&2 && {until('[ -e seen ]')}"
    engine = project.start("up", {f"c{n}": {"create": text} for n in range(count)})
    try:
        wait_for(lambda: "all-42" in project.display())
    finally:
        (project.folder / "seen").touch()
        run = project.finish(engine)
    assert run.ok, run.text


def start_sleeper(project, text):
    engine = project.start("up", {"sleeper": {"create": f"test -e pid && exit; {text}"}})
    pid_file = project.folder / "pid"
    wait_for(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
    pid = int(pid_file.read_text())
    wait_for(lambda: process.is_running(pid, "sleep"))
    return engine, pid


def test_ctrl_c_ends_the_command_and_records_nothing(project):
    engine, pid = start_sleeper(project, "echo $$ > pid; exec sleep 60")
    engine.send_signal(signal.SIGINT)
    wait_for(lambda: not process.is_running(pid, "sleep"), 10)
    run = project.finish(engine)
    assert not run.ok
    assert "sleeper" not in run.state


@offline_only("command")
def test_ctrl_c_ends_the_children_of_the_command_too(project):
    engine, pid = start_sleeper(project, "sleep 60 & echo $! > pid; wait")
    engine.send_signal(signal.SIGINT)
    wait_for(lambda: not process.is_running(pid, "sleep"), 10)
    assert not project.finish(engine).ok


@offline_only("command")
def test_a_killed_engine_leaves_no_command_and_the_next_run_finishes(project):
    engine, pid = start_sleeper(project, "sleep 60 & echo $! > pid; wait")
    children = psutil.Process(engine.pid).children(recursive=True)
    engine.kill()
    engine.wait()
    wait_for(lambda: not process.is_running(pid, "sleep"), 10)
    # Pulumi's own language host may wait for the engine for ever.
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    assert list(project.folder.glob("backend/.pulumi/locks/**/*.json"))
    assert project.run("up").steps["sleeper"] == ["create"]
