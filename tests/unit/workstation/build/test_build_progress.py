import queue

from monok8s_pulumi.build import docker


def test_only_a_slow_stage_is_named_and_only_once(monkeypatch):
    said = queue.SimpleQueue()
    with docker.following(said.put) as hear:
        hear("#3 [quick 1/2] RUN true\n")
        hear("#3 DONE 0.1s\n")
        hear("#4 [unfinished 1/2] RUN make\n")
        monkeypatch.setattr(docker, "SLOW_SECONDS", 0)
        hear("#7 [kubernetes  2/12] RUN make\n")
        assert said.get(timeout=30) == "building the stage kubernetes"
        hear("#7 0.31 compiling\n")
        hear("#7 [kubernetes  2/12] RUN make\n")
        hear("#7 60.2 progress: 40 of 900 packages\n")
    assert (said.get_nowait(), said.empty()) == ("40 of 900 packages", True)
