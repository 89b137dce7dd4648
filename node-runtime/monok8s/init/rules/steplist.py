"""The STEPS of `ctl init`: numbers from 1, names, and ranges of either, such as `1-3,9` or `cluster-`."""

from collections.abc import Sequence

from monok8s.base.errors import Failure
from monok8s.base.schema import nearest


def _place(word: str, steps: Sequence[str]) -> int | None:
    if word.isascii() and word.isdigit() and len(word) < 5:
        return int(word) - 1 if 1 <= int(word) <= len(steps) else None
    return steps.index(word) if word in steps else None


def _span(item: str, steps: Sequence[str]) -> range:
    if (place := _place(item, steps)) is not None:
        return range(place, place + 1)
    # Names have hyphens too, so each one is tried as the range's.
    for cut in (index for index, letter in enumerate(item[:100]) if letter == "-"):
        first, last = _place(item[:cut] or steps[0], steps), _place(item[cut + 1 :] or steps[-1], steps)
        if first is not None and last is not None:
            if first > last:
                raise Failure(f"the steps {item} run backwards; write the earlier one first")
            return range(first, last + 1)
    near = f"did you mean {name}? " if (name := nearest(item, steps, 0.6)) else ""
    raise Failure(f"{item[:100]!r} is not a step from 1 to {len(steps)}; {near}`ctl init --list` names them")


def select(text: str, steps: Sequence[str]) -> list[str]:
    """Selects steps, in their own order, each once. No text means all."""
    items = text.lower().replace(",", " ").split()
    chosen = {place for item in items for place in _span(item, steps)}
    return [name for place, name in enumerate(steps) if place in chosen or not items]
