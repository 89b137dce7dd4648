"""The key `bundle`, as the program takes it.

The program fills the cache itself. A step would not run again once the cache was deleted, and would put a path of the
workstation into the state.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pulumi

from monok8s.base.errors import Failure
from monok8s.model.nodes import Node
from monok8s.upgrade.rules.plan import Hop
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.operations import offline


@contextmanager
def _as_mistake() -> Iterator[None]:
    try:
        yield
    except (Failure, OSError) as failure:
        raise pulumi.RunError(f"bundle: {failure}") from None


def of(setting: str, recipe: Recipe, boards: Collection[str]) -> offline.Supply:
    with _as_mistake():
        return offline.take(offline.path_of(setting), recipe, boards, unpack=not pulumi.runtime.is_dry_run())


def require_hops(supply: offline.Supply | None, hops: Sequence[Hop], nodes: Sequence[Node]) -> None:
    if supply:
        with _as_mistake():
            supply.require_hops(hops, nodes)
