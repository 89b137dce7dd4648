"""Plants secrets, and searches for them. It shares no code with the redactor."""

import base64
import json
import tarfile
from urllib.parse import quote


def b64(value):
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def spellings(secret):
    """How a careless program might log it, with no word beside it that gives it away."""
    inside = [b64(f"{'#' * shift} {secret} !") for shift in range(3)]
    wrapped = base64.encodebytes(secret.encode()).decode()
    return [secret, b64(secret), *inside, wrapped, json.dumps(secret), quote(secret, safe=""), secret.encode().hex()]


def _traces(secret):
    """Every 16 characters of it in a row, and of its encodings."""
    lines = [line for line in secret.splitlines() if line and not line.startswith("-----")]
    for line in lines:
        raw = line.encode()
        encoded = [b64(raw[shift:][: (len(raw) - shift) // 3 * 3]) for shift in range(3)]
        for form in filter(None, (line, quote(line, safe=""), raw.hex(), *encoded)):
            width = min(len(form), 32 if form == raw.hex() else 16)
            yield from (form[start : start + width] for start in range(len(form) - width + 1))


def found(texts, secrets):
    """Which of the named secrets have left a trace, and in which of the named texts."""
    traces = {trace: name for name, secret in secrets.items() for trace in _traces(secret)}
    widths = {len(trace) for trace in traces}
    return {
        (traces[trace], where)
        for where, text in texts.items()
        for width in widths
        for trace in traces.keys() & (text[start : start + width] for start in range(len(text)))
    }


def unpacked(file):
    """By the name below the archive's one folder."""
    with tarfile.open(file) as archive:
        return {entry.name.partition("/")[2]: archive.extractfile(entry).read().decode() for entry in archive}
