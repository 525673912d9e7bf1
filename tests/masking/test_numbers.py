"""Numbers that pass a card's checksum by chance, and cards that stand among them."""

from random import Random

import pytest

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from tests.masking.numbers import IN_A_SERIES, measure
from tests.pipeline.conftest import up  # noqa: F401
from tests.support.gateway import text_of

CARD = 4111111111111111


def test_every_card_is_hidden_and_no_number_that_its_context_explains():
    counts = measure(2)
    assert counts["numbers in a series"][0] == counts["named numbers"][0] == 0 < counts["numbers alone"][0]
    assert all(hidden == total for name, (hidden, total) in counts.items() if name.startswith("cards"))


async def test_only_its_own_column_speaks_for_a_number(start, up):  # noqa: F811
    wire, draw = await (await start({"up": up.config})).wire(), Random(2)
    ids = [draw.randrange(4 * 10**15, 5 * 10**15) for _ in range(40)]
    table = IN_A_SERIES["CSV"](ids)

    async def shown(text):
        return text_of(await wire.call("up__read", {"say": text}))

    assert await shown(table) == table
    mistyped = IN_A_SERIES["log"]([*range(CARD + 1, CARD + 8), CARD])
    for text in (
        f"{table}41,{ids[0]},{CARD}\n",
        f"{table}Please use, if you can, {CARD}.",
        f"{table}Use {CARD}.",
        f"{ids} and [{CARD}]",
        f"{IN_A_SERIES['log'](ids)}INFO paid with={CARD}",
        f"Payment attempts:\n{mistyped}",
        IN_A_SERIES["log"]([CARD + 1] * 9 + [CARD]),
        f'{{"card": {{"hash": {CARD}}}}}',
    ):
        assert str(CARD) not in await shown(text), text


@pytest.mark.parametrize("layout", IN_A_SERIES)
@pytest.mark.parametrize("starts", [[10**15], [9 * 10**15], [10**15, 9 * 10**15]])
def test_a_card_is_hidden_among_numbers_that_are_unlike_it(layout, starts):
    draw = Random(3)
    others = [start + draw.randrange(10**14) for start in starts for _ in range(12)]
    text = IN_A_SERIES[layout]([*others[:5], CARD, *others[5:]])
    shown = Masker(Mask()).text(text, {})
    assert str(CARD) not in shown and all(str(each) in shown for each in others)


@pytest.mark.parametrize("card", [3056930009020004, 6205500000000000004])
def test_the_longer_cards_of_diners_club_and_unionpay_need_no_label(card):
    assert Masker(Mask()).text(f"n,ref\n1,{card}\n", {}) == "n,ref\n1,[REDACTED:credit_card]\n"
