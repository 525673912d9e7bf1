"""The same seeded records in every format, nested and cut short, and the score of a masker on them.

`python -m tests.masking.generated` prints the figures, straight from the masker.
"""

import argparse
import json
import random
from collections import defaultdict
from dataclasses import dataclass, field

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from tests.masking.comparison import compare, excerpt
from tests.masking.formats import FORMATS, NESTINGS
from tests.masking.records import make_table

# Each format is tried in each of these ways: how many levels deep it is nested, and when it is cut short.
_VARIANTS = (
    [(0, "")] * 4 + [(0, "last")] * 2 + [(1, "")] * 6 + [(1, "first"), (1, "last"), (2, ""), (2, ""), (2, "last")]
)
_TABLES = 100  # Every format draws from the same tables.
_SHORTEST_CUT_VALUE = 6  # A shorter start of a value tells nothing, so it may be hidden or shown.


@dataclass
class Sample:
    format: str
    nestings: list  # From the innermost to the outermost.
    cut: str  # "first" is before nesting, "last" is after it, and "" is never.
    text: str
    private: list  # The span of each private value.
    stub: tuple | None = None  # The span of a value of which the cut left too little to count.

    def __str__(self):
        return " in ".join([self.format, *self.nestings]) + (f", cut {self.cut}" if self.cut else "")


def samples(seed=0, formats=FORMATS):
    tables = [make_table(random.Random(f"{seed} {number}")) for number in range(_TABLES)]
    for name in formats:
        chance = random.Random(f"{seed} {name}")
        for table, (depth, cut) in zip(chance.sample(tables, len(_VARIANTS)), _VARIANTS, strict=True):
            yield _sample(chance, name, table, chance.choices(list(NESTINGS), k=depth), cut)


def _sample(chance, name, table, nestings, cut):
    text, twin = (FORMATS[name](table.header, rows) for rows in (table.rows, table.twin_rows))
    if cut == "first":
        place = chance.randint(len(text) // 2, len(text) - 1)
        place = next((end for start, end in _private_spans(text, twin) if start < place < end), place)
        text, twin = text[:place], twin[:place]
    for nesting in nestings:
        text, twin = map(NESTINGS[nesting][0], (text, twin))
    sample = Sample(name, nestings, cut, text, _private_spans(text, twin))
    if cut == "last":
        place = chance.randint(len(text) // 2, len(text) - 1)
        sample.text = text[:place]
        sample.private = [(start, min(end, place)) for start, end in sample.private if start < place]
        if sample.private and sample.private[-1][0] > place - _SHORTEST_CUT_VALUE:
            sample.stub = sample.private[-1]
    return sample


def _private_spans(text, twin):
    edges = [place for place, (ours, theirs) in enumerate(zip(text, twin, strict=True)) if ours != theirs]
    return [(first, last + 1) for first, last in zip(edges[::2], edges[1::2], strict=True)]


@dataclass
class Score:
    texts: int = 0
    values: int = 0
    leaks: list = field(default_factory=list)  # One line for each private value that is visible, even in part.
    damage: list = field(default_factory=list)  # One line for each text in which something else changed.

    @property
    def hidden(self):
        return 1 - len(self.leaks) / self.values


def score(all_samples, masked_texts):
    """The scores by name: "all", each format, each family of formats, each nesting, and each kind of cut."""
    scores = defaultdict(Score)
    for sample, masked in zip(all_samples, masked_texts, strict=True):
        found = compare(sample.text, masked, sample.private)
        leaks = [f"{sample}: {excerpt(sample.text, span)}" for span in found.leaked if span != sample.stub]
        damage = [excerpt(sample.text, span) for span in found.damaged] or _parse_errors(sample, masked)
        groups = {"all", sample.format, f"all {sample.format.partition('/')[0]}", f"depth {len(sample.nestings)}"}
        groups |= {f"in {nesting}" for nesting in sample.nestings} | {f"cut {sample.cut or 'never'}"}
        for each in map(scores.__getitem__, groups):
            each.texts += 1
            each.values += len(sample.private) - bool(sample.stub)
            each.leaks += leaks
            each.damage += [f"{sample}: {line}" for line in damage[:1]]
    return dict(scores)


def _parse_errors(sample, masked):
    """Each layer that was whole must still parse, and so must JSON at the bottom."""
    if sample.cut == "last":
        return []
    try:
        for nesting in reversed(sample.nestings):
            masked = NESTINGS[nesting][1](masked)
        if sample.format.startswith("json/") and not sample.cut:
            for document in masked.splitlines() if sample.format == "json/lines" else [masked]:
                json.loads(document)
    except Exception as error:  # Each parser has its own kind of error.
        return [f"no longer parses ({error!r}): {masked[:300]!r}"]
    return []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="only the formats whose name contains this")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="the tests use 0")
    parser.add_argument("--show", type=int, default=2, help="how many leaks and damaged texts to show for each format")
    options = parser.parse_args()
    formats, masker = [name for name in FORMATS if options.only in name], Masker(Mask())
    made = [sample for seed in options.seeds for sample in samples(seed, formats)]
    scores = score(made, [masker.text(sample.text, {}) for sample in made])
    print(f"{'':34}{'texts':>6}{'values':>8}{'leaked':>8}{'hidden':>9}{'damaged texts':>15}")
    for name in [*formats, *sorted(scores.keys() - {*formats, "all"}), "all"]:
        each = scores[name]
        print(f"{name:34}{each.texts:6}{each.values:8}{len(each.leaks):8}{each.hidden:9.2%}{len(each.damage):15}")
        for label, lines in (("leak", each.leaks), ("damage", each.damage)) if name in formats else ():
            for line in lines[:: max(1, len(lines) // max(1, options.show))][: options.show]:
                print(f"    {label}: {line}")


if __name__ == "__main__":
    main()
