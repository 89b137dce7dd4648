"""Copies the loader and libraries that a directory's programs need into a new tree: glibc.py PROGRAMS TREE

The kubelet is linked against glibc wherever it comes from. Beside musl, each loader looks in directories of its own.
"""

import sys
from pathlib import Path

import closure

if __name__ == "__main__":
    programs, tree = map(Path, sys.argv[1:])
    closure.copy((library for program in programs.iterdir() for library in closure.libraries(program)), tree)
