from integration.components.mocked import SECRETS


def test_no_seed_or_kubeconfig_is_stored_or_shown_in_the_clear(first_up, stack):
    _, up, _ = first_up
    stored = [file.read_text() for file in (stack.folder / "backend").rglob("*.json")]
    visible = "\n".join([stack.pulumi("stack", "export"), up.text, str(up.progress), *stored])
    revealed = stack.pulumi("stack", "export", "--show-secrets")
    for secret in SECRETS:
        assert secret in revealed
        assert secret not in visible
