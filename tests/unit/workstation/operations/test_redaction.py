import json
import random
import textwrap

import pytest

from monok8s_pulumi.operations.redaction import Redactor
from support import leaks
from support.leaks import b64
from unit.workstation.fakes import KEYS

DICE = random.Random(7)
JWT = ".".join(b64(part).rstrip("=") for part in ('{"alg":"RS256"}', '{"sub":"system"}', b"signed" * 8))
HASH = "$6$saltsalt$" + "aB3./" * 17 + "x"


@pytest.mark.parametrize(
    "secret",
    [
        "hunter",
        'p"a\\ss wörd/&=',
        "a long phrase with spaces in it, and more",
        b64(DICE.randbytes(90)),
        "0f" * 32,
        HASH,
    ],
)
def test_a_known_secret_goes_in_every_spelling(secret):
    redactor = Redactor()
    redactor.learn(secret + "\n")
    for spelling in leaks.spellings(secret):
        assert leaks.found({"": spelling}, {"": secret}) or "\\" in spelling
        said = redactor.text(f"before {spelling} after")
        assert not leaks.found({"": said}, {"": secret}) and spelling not in said, spelling
        assert said.startswith("before ") and said.endswith(" after")


@pytest.mark.parametrize("width", [64, 70, 76])
def test_a_known_secret_goes_wherever_its_lines_break(width):
    dice = random.Random(width)
    for length in range(12, 140):
        # Letters alone, whose encodings do not look random.
        secret = "".join(dice.choices("abcdefgh", k=length))
        redactor = Redactor()
        redactor.learn(secret)
        whole = "#" * dice.randrange(width) + f" {secret} !"
        for encoded in (b64(whole), whole.encode().hex()):
            text = "".join(f"12:00 stderr F {line}\n" for line in textwrap.wrap(encoded, width))
            said = redactor.text(text)
            assert not leaks.found({"": said}, {"": secret}), said
            assert said.count("12:00 stderr F ") == text.count("\n")


def test_a_key_goes_when_it_is_cut_off_or_comes_line_by_line():
    key, redactor = KEYS.access.private, Redactor()
    redactor.learn_from(f"users:\n- user:\n    client-key-data: {b64(key)}\n")
    lines = key.splitlines()[1:-1]
    for text in ("".join(f"12:00 stderr F {line}\n" for line in lines), lines[2][:30], lines[2][5:], b64(key)[100:160]):
        assert not leaks.found({"": redactor.text(text)}, {"": key}), text


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("--token abcdef.{}", "0123456789abcdef"),
        ("token%3Dabcdef.\x1b[0m{}_", "0123456789abcdef"),
        ("Using certificate key:\n12:00 {}", DICE.randbytes(32).hex()),
        ("got {}", JWT),
        ("root:{}:19000:", HASH),
        ("{}", KEYS.release.private),
        ("Authorization: Bearer {}", "opensesame"),
        ("http://me:{}@proxy:3128", "open@sesame"),
        ('{{"password": "{}"}}', "open sesame"),
        ('msg="{{\\"apiKey\\":\\"{}\\"}}"', "opensesame"),
        ("DB_PASSWORD={}", "open"),
        ("--client-secret {}", "opensesame"),
        ("{}", "AGE-SECRET-KEY-1" + "Q7X" * 19),
    ],
)
def test_an_unknown_secret_goes_by_its_shape(line, secret):
    for text in (line.format(secret), b64(line.format(secret).replace("\x1b[0m", "") + " and so on")):
        assert leaks.found({"": text}, {"": secret})
        assert not leaks.found({"": Redactor().text(text)}, {"": secret}), text


def test_the_parts_of_a_secret_file_go_too():
    redactor = Redactor()
    redactor.learn(json.dumps({"auths": {"registry.invalid": {"auth": b64("me:plumcake")}}}))
    redactor.learn("[database]\nhost = db\npassword = pearpie\n")
    assert redactor.text("plumcake, pearpie, registry.invalid") == "[secret], [secret], registry.invalid"


def test_what_a_maintainer_needs_stays():
    text = (
        f"step 3 (images): localhost/monok8s/node-control@sha256:{'ab' * 32} of v1.34.3+1a2b3c4d\n"
        'I1226 10:00:00.123456 reflector.go:430] "Caches populated" type="*v1.ValidatingAdmissionPolicyBinding"\n'
        "open /var/lib/kubelet/pods/0b6c9e0c-1f1b-4a5e-9d55-3d5f1e0a7c11/volumes/kubernetes.io~projected: true\n"
        "sigs/apiserver/pkg/admission/plugin/policy/MutatingAdmissionPolicyBindingList kube-system/etcd-cp1\n"
    )
    redactor = Redactor()
    redactor.learn("true")
    assert redactor.text(text) == text


def test_a_container_can_still_be_followed_by_its_alias():
    one, other, again = Redactor().text(f"{'a' * 64} {'b' * 64} {'a' * 64}").split()
    assert one == again != other and one != Redactor().text("a" * 64)


def test_a_document_keeps_its_form():
    redactor = Redactor()
    redactor.learn("plumcake")
    given = {"bootstrapToken": "x", "token": "", "plumcake": [1, None, 'a "plumcake"']}
    assert redactor.document(given) == {
        "bootstrapToken": "[secret]",
        "token": "",
        "[secret]": [1, None, 'a "[secret]"'],
    }
