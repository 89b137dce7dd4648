"""Takes secrets out of text: those that it was told of, in their usual encodings, and whatever looks like one."""

import base64
import hmac
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
# A shorter value is in too many words, and masking those would give it away.
SHORTEST = 6
# A long secret is known by pieces, so that it is found when it is wrapped or cut off.
_PIECE = 24
# The first and the last line of a wrapped encoding may be too short to hold a piece.
_END = 8
_LONGEST = 16 * 1024

_NAME = r"(?:password|passwd|passphrase|secret|token|credentials?|(?:api|access|private|cert|certificate)[-_ ]?key)"
_SECRET_NAME = re.compile(rf"(?:{_NAME}|key-data|password[-_]?hash)\Z", re.IGNORECASE)
_VALUE = r"""(?:\\?"([^"\n]+?)\\?"|'([^'\n]+)'|([^\s"',\\]+))"""
# In each, the group is the secret.
_SHAPES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?s:.{0,8192}?)-----END [A-Z ]*PRIVATE KEY-----|.*))",
        r"(BEGIN(?:%20|\+)[A-Z%20+]{0,40}PRIVATE(?:%20|\+)KEY\S*)",
        r"(AGE-SECRET-KEY-1[0-9A-Z]+)",
        # A bootstrap token, a service account's, and a password's hash.
        r"\.(?<=[a-z0-9]{6}\.)([a-z0-9]{16})(?![a-z0-9])",
        r"(eyJ[\w-]{8,500}\.[\w-]{8,}\.[\w-]*)",
        r"(\$(?:[156y]|2[aby])\$[\w./$=]{16,})",
        r"(?:Bearer|Basic) ([\w.~+/=-]{8,})",
        r"://[^\s/:@]*:([^\s/]+)@",
        rf"""(?i)(?:{_NAME}|key-data|_hash)\\?["']?[ \t]*[:=][ \t]*{_VALUE}""",
        rf"(?i)--(?!-)[a-z-]{{0,40}}{_NAME} ([^\s-]\S*)",
    )
)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}={0,2}")
_WORD = re.compile(r"[\w+/=-]{16,}", re.ASCII)
_RUN = re.compile(r"[\w+/-]+=*", re.ASCII)
_RANDOM_LENGTH = 40
# A container's id, or kubeadm's certificate key.
_HEX_KEY = re.compile(r"(?<![0-9a-fA-F])(?<!sha256:)[0-9a-fA-F]{64}(?![0-9a-fA-F])")
_LONG_HEX = re.compile(r"[0-9a-fA-F]{65,}")
_ARMOUR = re.compile(r"-----[A-Z ]+-----")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_Span = tuple[int, int]


def _shaped(text: str) -> Iterator[_Span]:
    for shape in _SHAPES:
        yield from (match.span(match.lastindex or 0) for match in shape.finditer(text))


def _looks_random(word: str) -> bool:
    """Unlike a path, or a name in camel case."""
    capitals, small = sum(map(str.isupper, word)), sum(map(str.islower, word))
    return min(capitals, small) > len(word) / 5


def _decodings(word: str) -> Iterator[str]:
    for start in range(4):
        digits = word.rstrip("=")[start:]
        yield base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==").decode("latin-1")


def _may_hide_a_secret(word: str) -> bool:
    if len(word) >= _RANDOM_LENGTH and _looks_random(word):
        return True
    return not word.islower() and any(any(_shaped(plain)) for plain in _decodings(word))


def _encoded(text: str) -> Iterator[_Span]:
    yield from (match.span() for match in _LONG_HEX.finditer(text))
    hiding = set(filter(_may_hide_a_secret, set(_BASE64.findall(text))))
    yield from (match.span() for match in _BASE64.finditer(text) if match[0] in hiding)


def _base64_forms(value: bytes) -> Iterator[str]:
    """Alone, and at each place in a longer text, less the digits that depend on its neighbours."""
    yield base64.b64encode(value).decode()
    for before in range(3):
        digits = base64.b64encode(bytes(before) + value).decode()
        yield (inner := digits[(before * 8 + 5) // 6 : (before + len(value)) * 8 // 6])
        yield inner.replace("+", "-").replace("/", "_")


def _pieces(word: str) -> Iterator[str]:
    yield from (word[start : start + _PIECE] for start in range(0, len(word) - _PIECE, _PIECE))
    yield word[-_PIECE:]


class Redactor:
    def __init__(self) -> None:
        # By their first characters, so that the time does not grow with their number.
        self._known: dict[str, set[str]] = {}
        self._partial: set[str] = set()
        self._learnt: set[bytes] = set()
        self._salt = secrets.token_bytes(16)

    def _know(self, *forms: str) -> None:
        for form in forms:
            if len(form) >= SHORTEST:
                self._known.setdefault(form[:SHORTEST], set()).add(form)

    def learn(self, secret: bytes | str) -> None:
        """A value that is secret as a whole, and in its parts."""
        value = (secret.encode(errors="replace") if isinstance(secret, str) else secret)[:_LONGEST]
        if len(value.strip()) < SHORTEST or value in self._learnt:
            return
        self._learnt.add(value)
        self.learn(value.strip())
        text = value.decode(errors="replace")
        self._know(text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
        self._know(quote(value, safe=""), quote(value), quote_plus(value))
        body = _ARMOUR.sub("", text)
        if "\n" in text.strip():
            self._know(*(line.strip() for line in body.splitlines() if len(line.strip()) >= _PIECE))
        words = [word for word in _WORD.findall(body) if word == text or _looks_random(word) or word.isalnum()]
        encodings = [*_base64_forms(value), value.hex()]
        pieces = [piece for word in (*words, *encodings) for piece in _pieces(word)]
        pieces += [end for word in encodings for end in (word[:_END], word[-_END:])]
        self._know(*pieces)
        self._partial.update(pieces)
        self.learn_from(text)

    def learn_from(self, text: str) -> None:
        """A file that holds secrets among other things, such as a kubeconfig."""
        for start, end in _shaped(text):
            self.learn(found := text[start:end])
            if _BASE64.fullmatch(found):
                self.learn(next(_decodings(found)).encode("latin-1"))
        # A registry's login.
        for login in re.findall(r'"auth": *"([A-Za-z0-9+/]+={0,2})"', text):
            with suppress(ValueError):
                self.learn(pair := base64.b64decode(login))
                self.learn(pair.partition(b":")[2])

    def _known_in(self, text: str) -> Iterator[_Span]:
        known = self._known
        in_pieces = bytearray(len(text))
        for start in [at for at in range(len(text)) if text[at : at + SHORTEST] in known]:
            for form in known[text[start : start + SHORTEST]]:
                if text.startswith(form, start):
                    yield start, (end := start + len(form))
                    if form in self._partial:
                        in_pieces[start] = in_pieces[end - 1] = 1
        # On both sides of a piece lies what is left of those that were cut off.
        if 1 in in_pieces:
            yield from (run.span() for run in _RUN.finditer(text) if in_pieces.find(1, *run.span()) >= 0)

    def _alias(self, match: re.Match[str]) -> str:
        """The same for the same id, so that a container can still be followed from log to log."""
        return f"[id-{hmac.digest(self._salt, match[0].encode(), 'sha256').hex()[:12]}]"

    def text(self, text: str) -> str:
        text = _COLOUR.sub("", text)
        parts: list[str] = []
        done = 0
        for start, end in sorted([*self._known_in(text), *_shaped(text), *_encoded(text)]):
            if start > done or not parts:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return _HEX_KEY.sub(self._alias, "".join([*parts, text[done:]]))

    def document(self, value: Any) -> Any:
        """JSON stays JSON."""
        if isinstance(value, dict):
            return {
                self.text(key): MASK
                if item and isinstance(item, str) and _SECRET_NAME.search(key)
                else self.document(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.document(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
