def test_one_preview_reports_every_mistake_and_plans_nothing(stack):
    worker = {"role": "worker", "board": "lab", "address": "10.213.7.10/24"}
    stack.configure(
        version=1.30,
        devices={"w1": worker, "w2": worker, "Not_A_Host": {"role": "worker", "board": "lab"}},
        cluster={"podSubnet": "10.96.0.0/16", "domian": "cluster.local"},
    )
    run = stack.run("preview", ok=False)
    for words in (
        "unquoted 1.30",
        "did you mean domain?",
        "Not_A_Host",
        "devices.w2.address",
        "overlaps",
        "neither a control plane",
    ):
        assert words in run.text
    assert "Traceback" not in run.text
    assert not any("delete" in steps for steps in run.steps.values())


def test_a_version_that_is_not_pinned_fails_with_those_that_are(stack):
    stack.configure(version="1.34.99")
    run = stack.run("preview", ok=False)
    for words in ("version", "1.34.99", "1.34.3"):
        assert words in run.text
    assert "Traceback" not in run.text
