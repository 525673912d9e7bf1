"""The rules over a universe of seven keys, by brute force. It shares no code with the gateway.

Safety is judged by the upstream's own values, which know nothing of versions. Exactness is judged by a log of changes.
"""

from dataclasses import dataclass, field

PRICES = frozenset({"price.a", "price.b", "price.c"})
QUOTES = frozenset({"quote.a", "quote.b", "quote.c"})
TOTAL = frozenset({"total"})
ALL = PRICES | QUOTES | TOTAL
MADE_FROM = dict.fromkeys(PRICES, frozenset()) | dict.fromkeys(QUOTES, PRICES) | dict.fromkeys(TOTAL, PRICES | QUOTES)


@dataclass
class Effect:
    """What a call does. Each key of a tool is given as the set of concrete keys that it stands for."""

    reads: frozenset = frozenset()
    writes: tuple = ()
    needs: tuple = ()
    blind: bool = False
    complete: bool = False
    error_is_read: bool = False

    def __post_init__(self):
        self.checked = self.needs + (() if self.blind else self.writes)
        self.exclusive = set().union(*self.writes)
        needed = set().union(*self.needs)
        self.held = self.exclusive.union(needed, *(MADE_FROM[key] for key in self.exclusive | needed))
        self.changes = self.exclusive | {key for key in ALL if MADE_FROM[key] & self.exclusive}

    def excludes(self, other):
        return bool(self.exclusive & other.held or other.exclusive & self.held)


def effect(tool, id):
    price = frozenset({f"price.{id}"}) if id else PRICES
    quote = frozenset({f"quote.{id}"}) if id else QUOTES
    return {
        "get_price": lambda: Effect(price),
        "find_price": lambda: Effect(price, error_is_read=True),
        "list_prices": lambda: Effect(PRICES, complete=True),
        "search_prices": lambda: Effect(PRICES),
        "dump": lambda: Effect(ALL, complete=True),
        "get_quote": lambda: Effect(quote),
        "get_total": lambda: Effect(TOTAL),
        "set_price": lambda: Effect(writes=(price,)),
        "set_both": lambda: Effect(writes=(frozenset({"price.a"}), frozenset({"price.b"}))),
        "force_price": lambda: Effect(writes=(price,), blind=True),
        "swap_price": lambda: Effect(price, writes=(price,), blind=True),
        "set_quote": lambda: Effect(writes=(quote,)),
        "bill": lambda: Effect(needs=(price,)),
        "pay": lambda: Effect(needs=(TOTAL,)),
    }[tool]()


@dataclass
class Reading:
    keys: frozenset
    complete: bool
    position: int  # the length of the log of changes
    values: dict

    def shows(self, keys):
        """A wildcard read that is not complete shows no key for certain."""
        return self.keys >= keys if self.complete else self.keys == keys and len(keys) == 1


@dataclass
class Reference:
    values: dict = field(default_factory=lambda: dict.fromkeys(ALL, 0))
    log: list = field(default_factory=list)
    readings: dict = field(default_factory=dict)  # by agent, in the order of the replies

    def basis(self, agent, effect):
        """For each checked key, the latest reply that showed it, or None."""
        latest_first = self.readings.get(agent, [])[::-1]
        return {keys: next((each for each in latest_first if each.shows(keys)), None) for keys in effect.checked}

    def is_stale(self, basis):
        return any(keys & changed for keys, reading in basis.items() for changed in self.log[reading.position :])

    def land(self, effect, basis):
        """The upstream runs a call. Returns its values before and after."""
        before = dict(self.values)
        for keys, reading in basis.items():
            for key in keys:
                assert reading.values[key] == before[key], f"a write landed that was based on an old {key}"
        for key in effect.changes:
            self.values[key] += 1
        return before, dict(self.values)
