"""Masking leaves the files of installed libraries alone."""

from itertools import islice

import pytest

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from tests.masking.corpus import damage, files
from tests.masking.relay import LONGEST, through_gateway


def assert_few_are_damaged(corpus, masked_texts):
    changes = {name: damage(text, masked) for (name, text), masked in zip(corpus, masked_texts, strict=True)}
    damaged = [f"{name}, {lines[0]}" for name, lines in changes.items() if lines]
    assert len(damaged) / len(corpus) <= 0.02, "\n".join(damaged[:30])


def test_a_sample_passes_through_the_gateway(tmp_path):
    sample = list(islice((each for each in files() if len(each[1].encode()) <= LONGEST), 400))
    assert len(sample) == 400
    assert_few_are_damaged(sample, through_gateway([text for _, text in sample], tmp_path))


@pytest.mark.timeout(600)
def test_the_whole_corpus_passes_through_the_masker():
    corpus, masker = list(files()), Masker(Mask())
    assert len(corpus) > 1000
    assert_few_are_damaged(corpus, [masker.text(text, {}) for _, text in corpus])


@pytest.mark.parametrize(
    ("masked", "is_damaged"),
    [
        ('Ada <[REDACTED:email]>; token = read("git@example.com:a.git")', False),
        ('[REDACTED:email]; token = read("git@example.com:a.git")', True),
        ("Ada <ada@example.com>; token = [REDACTED:token]", True),
        ('Ada <ada@example.com>; token = read("[REDACTED:email]:a.git")', True),
        ("Ada <ada@example.com>; token = read()", True),
    ],
)
def test_only_an_address_or_a_key_is_excused(masked, is_damaged):
    assert bool(damage('Ada <ada@example.com>; token = read("git@example.com:a.git")', masked)) == is_damaged
