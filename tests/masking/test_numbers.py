"""Numbers that pass a card's checksum by chance, and cards that stand among them."""

from random import Random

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
