"""Judges whether the gateway grows, from the censuses that are taken at rest after each round.

The first half of the rounds is the warm-up, in which caches fill. Two rules apply to the second half.
"""

from itertools import combinations
from statistics import median

from bench.rig import print_table

# This is how far a figure's median may rise from the third quarter of the rounds to the last.
BY_QUARTER = {
    "The gateway's resident MB": 3,
    "Its children's resident MB": 40,
    "File descriptors": 25,
    "Threads": 2,
    "Child processes": 2,
    "SQLite's caches, MB": 3,
}
# This is how fast a figure may rise, for each 1,000 requests. Each Python object takes at least one block.
BY_REQUESTS = {"Python's memory blocks": 200, "C heap in use, KB": 50, "File descriptors": 0.5, "Tasks": 0.5}
_LEAST_ROUNDS = 4
_RISERS = 8


def _trend(censuses, values):
    """The rise for each 1,000 requests. It is the median over all pairs of rounds, so one odd round cannot set it."""
    points = zip((each["requests"] for each in censuses), values, strict=True)
    return 1000 * median((late - early) / (then - first) for (first, early), (then, late) in combinations(points, 2))


def faults(censuses):
    if len(censuses) < _LEAST_ROUNDS:
        yield f"growth cannot be judged in under {_LEAST_ROUNDS} rounds"
        return
    rows, size, half = [], len(censuses), censuses[len(censuses) // 2 :]
    for name in censuses[0]["figures"]:
        series = [each["figures"][name] for each in censuses]
        quarters = [median(series[size * n // 4 : size * (n + 1) // 4]) for n in range(4)]
        trend = _trend(half, series[size // 2 :])
        judged = f"{trend:.2f} of {BY_REQUESTS[name]}" if name in BY_REQUESTS else ""
        rows.append([name, *(f"{each:,.1f}".removesuffix(".0") for each in quarters), judged])
        if name in BY_QUARTER and quarters[3] - quarters[2] > BY_QUARTER[name]:
            yield f"{name} rose from {quarters[2]:.1f} to {quarters[3]:.1f}"
        if name in BY_REQUESTS and trend > BY_REQUESTS[name]:
            yield f"{name} rose by {trend:.2f} for each 1,000 requests, and {BY_REQUESTS[name]} is allowed"
    columns = ["Quarter", "First", "Second", "Third", "Last", "Rise per 1,000 requests, of that allowed"]
    print_table("Medians at rest", columns, rows)
    trends = {name: _trend(half, [each["details"].get(name, 0) for each in half]) for name in half[-1]["details"]}
    risers = [name for name in sorted(trends, key=trends.get, reverse=True)[:_RISERS] if trends[name] > 0]
    rows = [[name, half[-1]["details"][name], f"{trends[name]:.2f}"] for name in risers]
    print_table("What rose fastest in the second half", ["", "At the end", "Rise per 1,000 requests"], rows)
