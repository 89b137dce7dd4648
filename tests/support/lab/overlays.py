"""Ways to break a release."""

import shutil

FAILING_INIT = {"usr/sbin/init": "#!/bin/sh\necho this init gives up >&2\nexit 1\n"}
EXITING_KUBELET = {"usr/local/bin/kubelet": "#!/bin/sh\necho this kubelet gives up >&2\nexit 1\n"}
# The gate needs sshd. All else serves.
NO_SSHD = {"etc/ssh/sshd_config": "NoSuchOption yes\n"}


def lay_over(workstation, files):
    folder = workstation.checkout / "overlay"
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
        (folder / name).chmod(0o755 if content.startswith("#!") else 0o644)
    workstation.configure(image={"overlay": "overlay"})
