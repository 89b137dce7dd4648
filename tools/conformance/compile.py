"""Compiles the suite and its images' programs, beside image/go/kubernetes/build.py: compile.py VERSION OUT"""

import runpy
import shutil
import sys
from pathlib import Path

_OWN = "k8s.io/kubernetes"
_PROGRAMS = {
    "suite/ginkgo": "github.com/onsi/ginkgo/v2/ginkgo",
    "suite/kubectl": f"{_OWN}/cmd/kubectl",
    "agnhost/agnhost": f"{_OWN}/test/images/agnhost",
    "nonewprivs": f"{_OWN}/test/images/nonewprivs",
    "sample-apiserver": "k8s.io/sample-apiserver",
}


def main(version: str, out: Path) -> None:
    # With a release's tags and flags, Go's cache already holds most of the packages.
    release = runpy.run_path("build.py")
    go, flags = release["download"], (release["TAGS"], f"-ldflags={release['linker_flags'](version)}")
    go(version, "list", "-mod=mod", release["TAGS"], "-deps", *_PROGRAMS.values())
    go(version, "list", "-mod=mod", release["TAGS"], "-deps", "-test", f"{_OWN}/test/e2e")
    release["compile_with_progress"](
        "the suite", "test", "-c", "-vet=off", *flags, "-o", out / "suite/e2e.test", f"{_OWN}/test/e2e"
    )
    for file, package in _PROGRAMS.items():
        release["compile_with_progress"](package, "build", *flags, "-o", out / file, package)
    images = Path(go(version, "list", "-m", "-f={{.Dir}}", _OWN).strip(), "test/images")
    for name in ("localhost.crt", "localhost.key"):
        shutil.copyfile(images / "agnhost/porter" / name, out / "agnhost" / name)
    for name in ("kitten", "nautilus"):
        shutil.copytree(images / name / "html", out / name)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
