import itertools

import pytest

from monok8s.base.errors import Failure
from monok8s.etcd.rules import quorum
from monok8s.etcd.rules.quorum import Member


def refuses(check, *arguments):
    try:
        check(*arguments)
    except Failure:
        return True
    return False


def has_majority(healthy):
    return sum(healthy.values()) >= len(healthy) // 2 + 1


@pytest.mark.parametrize("size", range(1, 6))
def test_a_removal_is_allowed_just_when_every_step_of_it_has_a_quorum(size):
    names = "abcde"[:size]
    for states, goes in itertools.product(itertools.product([True, False], repeat=size), repeat=2):
        healthy, leaving = dict(zip(names, states, strict=True)), list(itertools.compress(names, goes))
        left, safe = dict(healthy), not leaving or has_majority(healthy)
        for name in sorted(leaving, key=healthy.get):
            del left[name]
            safe = safe and has_majority(left)
        assert refuses(quorum.require_removable, healthy, leaving) == (not safe), (healthy, leaving)


@pytest.mark.parametrize(
    ("states", "refused"),
    [("+", False), ("++", False), ("+++", False), ("-++", False), ("++-", True), ("++++-", False), ("+++--", True)],
)
def test_a_member_goes_down_unless_another_that_is_down_makes_that_fatal(states, refused):
    healthy = {name: state == "+" for name, state in zip("abcde", states, strict=False)}
    assert refuses(quorum.require_quorum_without, healthy, "a") == refused


@pytest.mark.parametrize(
    ("versions", "alone"),
    [
        (["3.5.1"], False),
        (["3.5.1", "3.6.0", "3.5.1"], False),
        (["3.5.1", "3.6.0", "3.6.0"], True),
        (["3.6.0"] * 3, False),
    ],
)
def test_the_last_member_on_an_older_minor_is_known(versions, alone):
    members = [Member(name=str(n), id="", address="", version=version) for n, version in enumerate(versions)]
    assert quorum.is_last_on_old_minor(members, "0") == alone
