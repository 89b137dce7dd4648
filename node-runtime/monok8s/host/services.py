from monok8s.host.process import run, succeeds


def start(name: str) -> None:
    if not succeeds("rc-service", name, "status"):
        run("rc-service", name, "start")


def stop(name: str) -> None:
    run("rc-service", "--ifstarted", name, "stop")


def restart(name: str) -> None:
    run("rc-service", name, "restart")
