"""What runs when. A run of the engine takes seconds, so one stack goes through its life and each test reads a part."""

from types import SimpleNamespace

import pytest

from integration.plugins.harness import Project

KEY = "key-that-must-stay-hidden"
TOKEN = "token-that-must-stay-hidden"
PREVIOUS = 'echo "[$PULUMI_COMMAND_STDOUT][$PULUMI_COMMAND_STDERR]"'
BOTH = "echo to-stdout; echo to-stderr >&2"


def mark(word):
    return f"echo {word} >> ran"


def resources(n):
    """Generation `n` of the stack."""
    ignoring = {"create": f"{mark('ignoring')}; cat", "options": {"ignore_changes": ["stdin"]}}
    return {
        "constant": {"create": f"{mark('constant')}; echo same"},
        "no-update": {"create": f"{mark('no-update')}; cat", "stdin": f"input {n}"},
        "with-update": {"create": "echo kubeconfig", "update": mark("with-update"), "stdin": str(n)},
        "delete-text": {"create": mark("delete-text"), "delete": f"true {n}"},
        "triggered": {"create": mark(f"new{n}"), "update": mark("never"), "delete": mark(f"old{n}"), "triggers": [n]},
        "dependent": {"create": "cat", "stdin": {"stdout_of": "no-update"}},
        "ignores-plain": ignoring | {"stdin": str(n)},
        "ignores-secret": ignoring | {"create": mark("ignoring"), "stdin": {"secret": f"{KEY}{n}"}},
        "ignores-unknown": ignoring | {"stdin": {"secret": {"stdout_of": "no-update"}}},
        "ignores-but-updates": ignoring | {"create": f"cat # {n}", "stdin": f"stdin {n}"},
        "previous": {"create": BOTH, "update": PREVIOUS, "delete": f"{PREVIOUS} > at-delete", "stdin": str(n)},
        "no-previous": {"create": BOTH, "update": PREVIOUS, "stdin": str(n), "add_previous_output_in_env": False},
        "secret-in": {"create": "wc -c", "stdin": {"secret": KEY * n}, "triggers": [{"secret": KEY}]},
        "secret-out": {
            "create": "cat",
            "stdin": {"secret": f"{TOKEN}{n}"},
            "logging": "none",
            "options": {"additional_secret_outputs": ["stdout"]},
        },
        "secret-previous": {
            "create": "echo kept",
            "update": 'echo "$PULUMI_COMMAND_STDOUT" > at-update',
            "stdin": str(n),
            "options": {"additional_secret_outputs": ["stdout"]},
        },
        "logs-both": {"create": BOTH},
        "logs-stderr": {"create": BOTH, "logging": "stderr"},
        "logs-none": {"create": BOTH, "logging": "none"},
        "newlines": {"create": r"printf ' a\n\nb\n\n'"},
        "large": {"create": "cat", "stdin": "x" * 300_000, "logging": "none"},
        "unread-input": {"create": "echo done", "stdin": "x" * 300_000},
        "no-input": {"create": "cat; pwd -P"},
        "first": {"create": f"sleep 0.3; {mark('first')}", "delete": mark("first")},
        "second": {"create": mark("second"), "delete": f"sleep 0.3; {mark('second')}", "after": ["first"]},
    }


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("life"))
    return SimpleNamespace(
        folder=project.folder,
        first_preview=project.run("preview", resources(1)),
        create=project.run("up"),
        refreshed=project.run("up --refresh"),
        preview=project.run("preview", resources(2)),
        change=project.run("up"),
        checkpoint=project.checkpoint(),
        destroy=project.run("destroy"),
    )


def among(run, *words):
    return [word for word in run.ran if word in words]


def test_a_preview_runs_nothing(life):
    assert life.first_preview.steps["constant"] == ["create"]
    assert life.first_preview.ran == life.preview.ran == []


def test_stdout_is_unknown_in_a_preview_of_a_create_or_update(life):
    assert life.first_preview.known == set()
    assert "constant" in life.preview.known
    assert not life.preview.known & {"no-update", "with-update", "triggered", "dependent"}


def test_an_unknown_stdin_previews_as_empty_if_it_is_secret(life):
    assert "ignores-unknown has an empty stdin" in life.first_preview.text
    assert "dependent has an empty stdin" not in life.first_preview.text


def test_an_unknown_input_previews_as_an_update(life):
    assert life.preview.steps["dependent"] == ["update"]
    assert life.change.outputs("dependent")["stdout"] == "input 2"


def test_a_refresh_keeps_the_state_and_unchanged_inputs_run_nothing(life):
    assert life.refreshed.ran == []
    for name in resources(1):
        assert life.refreshed.steps[name] == ["refresh", "same"]
    assert life.refreshed.outputs("constant") == life.create.outputs("constant")


def test_without_update_a_change_runs_create_again(life):
    assert life.change.steps["no-update"] == ["update"]
    assert life.change.outputs("no-update")["stdout"] == "input 2"
    assert life.change.state["no-update"]["id"] == life.create.state["no-update"]["id"]


def test_the_delete_text_is_an_input_like_any_other(life):
    assert "delete-text" in life.change.ran


def test_update_runs_instead_of_create_and_overwrites_stdout(life):
    assert life.create.outputs("with-update")["stdout"] == "kubeconfig"
    assert "with-update" in life.change.ran
    assert life.change.outputs("with-update")["stdout"] == ""


def test_a_trigger_replaces_by_creating_first_and_deleting_after(life):
    assert "replace" in life.preview.steps["triggered"]
    assert among(life.change, "new2", "old1", "old2", "never") == ["new2", "old1"]


@pytest.mark.parametrize("name", ["ignores-plain", "ignores-secret", "ignores-unknown"])
def test_ignored_stdin_changes_nothing(life, name):
    assert life.preview.steps[name] == life.change.steps[name] == ["same"]
    assert name in life.preview.known
    assert "ignoring" not in life.change.ran


def test_an_update_for_another_reason_gets_the_old_ignored_stdin(life):
    assert life.change.steps["ignores-but-updates"] == ["update"]
    assert life.change.outputs("ignores-but-updates")["stdout"] == "stdin 1"


def test_previous_output_reaches_update_and_delete_unless_turned_off(life):
    assert life.change.outputs("previous")["stdout"] == "[to-stdout][to-stderr]"
    assert life.change.outputs("no-previous")["stdout"] == "[][]"
    assert (life.folder / "at-delete").read_text() == "[[to-stdout][to-stderr]][]\n"


def test_a_secret_previous_output_reaches_update_in_the_clear(life):
    assert (life.folder / "at-update").read_text() == "kept\n"


def test_secrets_are_in_neither_state_nor_display(life):
    assert "ciphertext" in life.change.outputs("secret-in")["stdin"]
    assert "ciphertext" in life.change.outputs("secret-out")["stdout"]
    for text in (life.checkpoint, life.create.text, life.preview.text, life.change.text):
        assert KEY not in text
        assert TOKEN not in text


def test_a_secret_stdin_arrives_whole_and_does_not_make_stdout_secret(life):
    assert life.change.outputs("secret-in")["stdout"] == str(2 * len(KEY))


def test_logging_chooses_the_streams_shown_but_not_those_kept(life):
    assert sorted(life.create.progress["logs-both"]) == ["to-stderr", "to-stdout"]
    assert life.create.progress["logs-stderr"] == ["to-stderr"]
    assert "logs-none" not in life.create.progress
    outputs = life.create.outputs("logs-none")
    assert (outputs["stdout"], outputs["stderr"]) == ("to-stdout", "to-stderr")


def test_one_final_newline_is_cut(life):
    assert life.create.outputs("newlines")["stdout"] == " a\n\nb\n"


def test_input_larger_than_a_pipe_blocks_nothing(life):
    assert life.create.outputs("large")["stdout"] == "x" * 300_000
    assert life.create.outputs("unread-input")["stdout"] == "done"


def test_a_command_runs_in_the_project_with_an_empty_stdin(life):
    assert life.create.outputs("no-input")["stdout"] == str(life.folder.resolve())


def test_dependencies_order_creates_and_reverse_deletes(life):
    assert among(life.create, "first", "second") == ["first", "second"]
    assert among(life.destroy, "first", "second") == ["second", "first"]


def test_destroy_runs_only_delete_commands(life):
    assert sorted(life.destroy.ran) == ["first", "old2", "second"]
    assert life.destroy.state == {}
