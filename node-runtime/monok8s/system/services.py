"""Starts and stops OpenRC services."""

from monok8s.base.process import run, succeeds


def is_started(name: str) -> bool:
    return succeeds("rc-service", name, "status")


def start(name: str) -> None:
    if not is_started(name):
        run("rc-service", name, "start")


def stop(name: str) -> None:
    run("rc-service", "--ifstarted", name, "stop")


def restart(name: str) -> None:
    run("rc-service", name, "restart")
