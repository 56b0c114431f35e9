"""The binary search, over a line of revisions of which some cannot be judged."""

from collections.abc import Callable, Mapping
from enum import Enum
from itertools import pairwise

# Past this many in a row, each further try would probably cost a build and tell nothing.
_MOST_UNJUDGED = 24


class Verdict(Enum):
    GOOD = "good"
    BAD = "bad"
    UNJUDGED = "cannot be judged"


def search(
    length: int, judge: Callable[[int], Verdict], known: Mapping[int, Verdict]
) -> tuple[int, int]:
    """Return a good position and the next bad one, given that the first is good and the last bad.

    They are neighbours, unless what lies between them cannot be judged. `known` narrows the search.
    """
    verdicts = {**known, 0: Verdict.GOOD, length - 1: Verdict.BAD}
    while True:
        bad = min(n for n in verdicts if verdicts[n] is Verdict.BAD)
        good = max(n for n in verdicts if verdicts[n] is Verdict.GOOD and n < bad)
        gaps = list(pairwise(sorted(n for n in verdicts if good <= n <= bad)))
        # First find where the stretch that cannot be judged begins and ends, then look inside it.
        inner = sorted(gaps, key=lambda gap: gap[0] - gap[1]) if len(gaps) <= _MOST_UNJUDGED else []
        middles = [(low + high) // 2 for low, high in (gaps[0], gaps[-1], *inner) if high - low > 1]
        if not middles:
            return good, bad
        verdicts[middles[0]] = judge(middles[0])
