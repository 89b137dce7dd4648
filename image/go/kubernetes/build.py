"""Builds main.go against a version of Kubernetes, in the working directory: build.py resolve|compile VERSION OUT"""

import base64
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

MODULE = "k8s.io/kubernetes"
PROGRAM = "kubernetes"
NAMES = ("kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubeadm", "kubectl", "kubelet")
# Those of Kubernetes' own releases.
TAGS = "-tags=selinux,notest,grpcnotrace"


def download(version: str, *command: str) -> str:
    """Runs a Go command that downloads. Go gives up at the first fault, so it is repeated."""
    for pause in (0, 2, 5, 15):
        time.sleep(pause)
        done = subprocess.run(["go", *command], capture_output=True, text=True, check=False)
        if not done.returncode:
            return done.stdout
    cause = [line for line in done.stderr.splitlines() if not line.startswith("go: downloading")]
    sys.exit(
        f"error: Go cannot download the modules of Kubernetes {version}; set `version` to one that is released, "
        "or check this machine's access to Go's module proxy. Go says:\n" + "\n".join(cause[:10])
    )


def go_mod(version: str, own: dict[str, Any]) -> str:
    """Our go.mod, from Kubernetes' own. That one takes its libraries from directories that the module leaves out."""
    published = f"v0.{version.partition('.')[2]}"
    lines = [f"module monok8s.io/image/{PROGRAM}", f"go {own['Go']}", f"require {MODULE} v{version}"]
    lines += [f"godebug {setting['Key']}={setting['Value']}" for setting in own.get("GoDebug") or ()]
    for replaced in own["Replace"]:
        new = replaced["New"]
        target = f"{new['Path']} {new['Version']}" if "Version" in new else f"{replaced['Old']['Path']} {published}"
        lines.append(f"replace {replaced['Old']['Path']} => {target}")
    return "\n".join(lines) + "\n"


def checksums(go_sum: str, inherited: str) -> dict[str, str]:
    """The modules to lock. Kubernetes' own go.sum pins the others."""
    added = (line.split() for line in set(go_sum.splitlines()) - set(inherited.splitlines()))
    return {
        f"{module}@{version}": f"sha256:{base64.b64decode(checksum.removeprefix('h1:')).hex()}"
        for module, version, checksum in sorted(added)
        if not version.endswith("/go.mod")
    }


def packages(version: str) -> list[str]:
    return download(version, "list", "-mod=mod", TAGS, "-deps", ".").split()


def resolve(version: str, out: Path) -> None:
    download(version, "mod", "download", f"{MODULE}@v{version}")
    source = Path(download(version, "list", "-m", "-f={{.Dir}}", f"{MODULE}@v{version}").strip())
    own = json.loads(subprocess.check_output(["go", "mod", "edit", "-json", source / "go.mod"]))
    Path("go.mod").write_text(go_mod(version, own))
    shutil.copyfile(source / "go.sum", "go.sum")
    packages(version)
    found = checksums(Path("go.sum").read_text(), (source / "go.sum").read_text())
    out.mkdir()
    (out / "checksums.json").write_text(json.dumps(found))


def linker_flags(version: str) -> str:
    major, minor, _ = version.split(".")
    values = {"gitVersion": f"v{version}", "gitMajor": major, "gitMinor": minor, "gitCommit": ""}
    holders = ("k8s.io/component-base/version", "k8s.io/client-go/pkg/version")
    return " ".join(["-s", *(f"-X {holder}.{name}={value}" for holder in holders for name, value in values.items())])


def compile_with_progress(what: str, verb: str, *arguments: str | Path, total: int = 0) -> None:
    limit = f" of at most {total}" if total else ""
    with subprocess.Popen(["go", verb, "-v", *arguments], stderr=subprocess.PIPE, text=True) as go:
        assert go.stderr
        # Go names each package as it starts on it, apart from those in its cache.
        for count, line in enumerate(go.stderr, 1):
            print(line, end="", flush=True)
            if not count % 200:
                print(f"progress: {what}: compiled {count}{limit} packages", flush=True)
    if go.returncode:
        sys.exit(go.returncode)


def compile_program(version: str, out: Path) -> None:
    arguments = (TAGS, f"-ldflags={linker_flags(version)}", "-o", out / PROGRAM, ".")
    compile_with_progress(f"Kubernetes {version}", "build", *arguments, total=len(packages(version)))
    for name in NAMES:
        (out / name).symlink_to(PROGRAM)


if __name__ == "__main__":
    step, version, out = sys.argv[1:]
    {"resolve": resolve, "compile": compile_program}[step](version, Path(out))
