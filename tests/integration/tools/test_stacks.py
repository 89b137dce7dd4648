"""`make up` and `make down`, and what can happen to the state between them."""

import shutil
import subprocess

import pytest

from tools import places
from tools.pulumi import stacks

READ_SECRET = ". ./activate; pulumi up --yes --skip-preview >&2; pulumi stack output key --show-secrets"


def test_no_committed_stack_file_has_a_salt():
    search = ["git", "grep", "--cached", "--files-with-matches", "^encryptionsalt:", "--", "Pulumi.*.yaml"]
    if not (places.ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    found = subprocess.run(search, cwd=places.ROOT, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (1, ""), "a salt ties the stack to one machine's passphrase"


def test_down_destroys_a_lab_but_no_stack_that_may_have_boards(checkout):
    checkout.shell("tools up dev")
    lab = checkout.stack_file.read_text()
    checkout.stack_file.write_text(lab.replace("    w1:", "    edge: {board: mono-gateway}\n    w1:"))
    assert "whose board is not `lab` or `qemu`: edge." in checkout.shell("tools down dev", ok=False).stderr
    checkout.stack_file.unlink()
    assert "lists no devices" in checkout.shell("tools down dev", ok=False).stderr
    assert checkout.calls() == ["monok8s kubeconfig"]

    checkout.stack_file.write_text(lab.replace("    w1:", "    vm: {board: qemu}\n    w1:"))
    assert "1 deleted" in checkout.shell("tools down dev").stdout
    assert checkout.calls()[-1] == "monok8s lab remove --stack dev"


def test_up_shows_the_preview_of_real_boards_and_goes_on_only_after_a_yes(checkout):
    checkout.stack_file.write_text(checkout.stack_file.read_text().replace("board: lab", "board: mono-gateway"))
    for answer in ("true", "echo no"):
        refused = checkout.shell(f"{answer} | tools up dev", ok=False)
        assert "1 to create" in refused.stdout and "created" not in refused.stdout
        assert "Type yes" in refused.stderr and "Nothing was changed" in refused.stderr
    assert "1 created" in checkout.shell("echo yes | tools up dev").stdout


def test_boards_that_only_the_state_still_lists_are_no_lab(checkout):
    with (checkout.root / "__main__.py").open("a") as program:
        program.write("pulumi.export('nodes', {'edge': {'board': 'mono-gateway'}})\n")
    checkout.shell("tools up dev")
    for action in ("up", "down"):
        assert "is not `lab` or `qemu`: edge." in checkout.shell(f"true | tools {action} dev", ok=False).stderr


def test_a_stack_is_found_by_its_longer_names_but_not_under_another_organisation(checkout):
    checkout.shell("tools up dev")
    assert "1 unchanged" in checkout.shell("tools up organization/monok8s/dev").stdout
    assert "There is no stack acme/dev, but there is dev" in checkout.shell("tools up acme/dev", ok=False).stderr
    assert "belongs to dev" in checkout.shell("tools down acme/dev", ok=False).stderr
    assert "monok8s lab remove --stack acme/dev" not in checkout.calls()


def test_namesakes_in_two_organisations_are_two_stacks(monkeypatch):
    """As Pulumi Cloud lists them, for the user `me`."""
    short = [stacks.Stack("prod", True, 1), stacks.Stack("acme/prod", False, 2)]
    full = [stacks.Stack("me/monok8s/prod", True, 1), stacks.Stack("acme/monok8s/prod", False, 2)]
    monkeypatch.setattr(stacks, "existing", lambda option: full)
    names = ("prod", "me/prod", "me/monok8s/prod", "acme/prod", "acme/monok8s/prod")
    assert [stacks.find(name, short).resources for name in names] == [1, 1, 1, 2, 2]
    assert stacks.find("other/prod", short) is stacks.find("acme/other/prod", short) is None


def test_a_later_login_makes_no_second_stack_beside_the_one_in_our_state(checkout):
    checkout.shell("tools up dev")
    (checkout.home / "backend").mkdir()
    # The CLI takes its home from the user's account, and not from HOME.
    login = f'PULUMI_HOME="$HOME/.pulumi" PULUMI_SKIP_UPDATE_CHECK=true pulumi login file://{checkout.home}/backend'
    said = checkout.shell(f"{login}; tools up dev", ok=False).stderr
    assert f"export PULUMI_BACKEND_URL=file://{checkout.state}" in said
    assert not list((checkout.home / "backend").rglob("dev.json"))


def test_down_sweeps_the_lab_with_no_state(checkout):
    checkout.shell("tools down other")
    assert checkout.calls() == ["monok8s lab remove --stack other"]


def test_a_fresh_clone_uses_the_state_and_a_lost_passphrase_is_not_replaced(checkout):
    committed = checkout.stack_file.read_text()
    checkout.shell("tools up dev")
    checkout.stack_file.write_text(committed)
    assert checkout.shell(READ_SECRET).stdout == "kept\n"

    (checkout.state / "passphrase").unlink()
    assert "these stacks are encrypted: dev" in checkout.shell("tools up dev", ok=False).stderr
    assert not (checkout.state / "passphrase").exists()


def test_after_the_state_is_deleted_a_plain_up_works(checkout):
    checkout.shell(". ./activate")
    shutil.rmtree(checkout.state)
    assert checkout.shell(READ_SECRET).stdout == "kept\n"


def test_a_salt_that_guards_secrets_is_never_dropped(checkout):
    checkout.shell(". ./activate; echo hidden | pulumi config set --secret joinToken")
    written = checkout.stack_file.read_text()
    shutil.rmtree(checkout.state / ".pulumi")
    assert checkout.shell(". ./activate; pulumi config get joinToken").stdout == "hidden\n"

    shutil.rmtree(checkout.state)
    assert "Pulumi.dev.yaml holds secrets" in checkout.shell("tools up dev", ok=False).stderr
    assert sorted(checkout.stack_file.read_text().splitlines()) == sorted(written.splitlines())


def test_a_stack_file_from_windows_goes_up_and_down_and_loses_an_orphaned_salt(checkout):
    text = 'encryptionsalt: "v1:lost" # old\n' + checkout.stack_file.read_text().replace("board: lab", "board: LAB")
    checkout.stack_file.write_text(text, "utf-16", newline="\r\n")
    assert "Dropped the salt" in checkout.shell("tools up dev").stderr
    assert "# my note" in checkout.stack_file.read_text()
    assert "1 deleted" in checkout.shell("tools down dev").stdout
