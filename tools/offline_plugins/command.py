"""`command.local.Command`."""

import json
import secrets
import signal

from tools.offline_plugins import children, server, values
from tools.offline_plugins.server import Log
from tools.offline_plugins.values import Properties, ProviderError

INPUTS = ("create", "update", "delete", "stdin", "logging", "addPreviousOutputInEnv", "triggers")
STREAMS = ("stdout", "stderr")
LOGGED_STREAMS = {"stdoutAndStderr": STREAMS, "stdout": ("stdout",), "stderr": ("stderr",), "none": ()}


def _run(text: str, inputs: Properties, previous: Properties, log: Log) -> Properties:
    """Returns the command's stdout and stderr."""
    logged = LOGGED_STREAMS[inputs.get("logging", "stdoutAndStderr")]
    lines: list[tuple[str, str]] = []

    def collector(stream: str) -> children.OnLine:
        def collect(line: str) -> None:
            lines.append((stream, line))
            if stream in logged:
                log(line.removesuffix("\n").removesuffix("\r"))

        return collect

    passed_on = STREAMS if inputs.get("addPreviousOutputInEnv", True) else ()
    status = children.run(
        ["/bin/sh", "-c", text],
        env={f"PULUMI_COMMAND_{stream.upper()}": previous[stream] for stream in passed_on if previous.get(stream)},
        stdin=inputs.get("stdin", ""),
        on_stdout=collector("stdout"),
        on_stderr=collector("stderr"),
    )
    if status:
        ending = f"exit status {status}" if status > 0 else f"signal: {str(signal.strsignal(-status)).lower()}"
        output = "".join(line for _, line in lines)
        raise ProviderError(f"{ending}: running {json.dumps(text, ensure_ascii=False)}:\n{output}")
    return {stream: "".join(line for of, line in lines if of == stream).removesuffix("\n") for stream in STREAMS}


class Command:
    token = "command:local:Command"
    replaced_by = frozenset({"triggers"})

    def configure(self) -> None:
        """A shell needs no preparation."""

    def check(self, inputs: Properties) -> Properties:
        values.require_supported(inputs, INPUTS)
        plain = values.reveal(inputs)
        for name in ("create", "update", "delete", "stdin", "logging"):
            if not isinstance(plain.get(name, ""), str):
                raise ProviderError(f"`{name}` must be a string")
        if plain.get("logging", "none") not in (*LOGGED_STREAMS, values.UNKNOWN):
            raise ProviderError(f"`logging` must be one of {', '.join(LOGGED_STREAMS)}")
        return inputs

    def new_id(self, name: str, inputs: Properties) -> str:
        return name + secrets.token_hex(4)

    def preview(self, inputs: Properties) -> Properties:
        # Like Pulumi's own plugin, report a secret that is not yet known as empty.
        empty = {name: values.secret("") for name, value in inputs.items() if value == values.secret(values.UNKNOWN)}
        return inputs | empty | dict.fromkeys(STREAMS, values.UNKNOWN)

    def apply(self, inputs: Properties, state: Properties | None, log: Log) -> Properties:
        plain = values.reveal(inputs)
        previous = {stream: values.reveal(state or {}).get(stream, "") for stream in STREAMS}
        text = plain.get("create") if state is None else plain.get("update", plain.get("create"))
        # Inputs come back with their secret marks, which do not spread to the output.
        return inputs | (previous if text is None else _run(text, plain, previous, log))

    def delete(self, state: Properties, log: Log) -> None:
        plain = values.reveal(state)
        if "delete" in plain:
            # State that Pulumi's own plugin wrote may ask for more than we do.
            values.require_supported(plain, INPUTS + STREAMS)
            _run(plain["delete"], plain, plain, log)


def main() -> None:
    server.serve(Command())
