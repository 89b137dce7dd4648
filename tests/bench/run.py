"""Measures monok8s beside its peers, and fails if a target is missed. See docs/reference/performance.md."""

import argparse
import importlib
import shutil
import sys
import tempfile
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[depth]) for depth in (1, 2)]

# Each is a module here whose `measure(runs, folder)` yields figures.
BENCHMARKS = ("outage", "rollout", "going_back", "deltas", "flash", "memory", "idle", "programs", "scale", "preview")
BENCHMARKS += ("builds", "main_job")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--runs", type=int, default=3, help="how often each is measured (default: 3)")
    parser.add_argument("--warm", action="store_true", help="leave out what needs empty caches")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(BENCHMARKS)}")
    if options.runs < 1:
        parser.error("--runs needs 1 or more")
    modules, missed = [importlib.import_module(f"bench.{name}") for name in options.names or BENCHMARKS], []
    packages = (pair for module in modules for pair in getattr(module, "PACKAGES", {}).items())
    if lacking := [package for program, package in packages if not shutil.which(program)]:
        sys.exit(f"error: these benchmarks need more programs. Run: sudo apt-get install {' '.join(lacking)}")
    for module in modules:
        if options.warm and getattr(module, "NEEDS_EMPTY_CACHES", False):
            continue
        with tempfile.TemporaryDirectory(prefix="monok8s-bench-") as folder:
            for figure in module.measure(options.runs, Path(folder)):
                print(figure, flush=True)
                missed += [figure.name] * figure.missed
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
