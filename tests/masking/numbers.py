"""Measures how many ordinary numbers are taken for cards, and how many cards get through, in the same layouts.

Run it with `python -m tests.masking.numbers`. The numbers are seeded, in the ranges that programs draw theirs from.
"""

import json
from random import Random

from stdnum import luhn

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker

NUMBERS = {
    "random 63-bit id": lambda draw: draw.getrandbits(63),
    "signed 64-bit hash": lambda draw: draw.getrandbits(64) - 2**63,
    "random 53-bit id": lambda draw: draw.getrandbits(53),
    "16-digit reference": lambda draw: draw.randrange(10**15, 10**16),
    "snowflake": lambda draw: draw.randrange(10**10, 4 * 10**11) << 22 | draw.getrandbits(22),
    "time": lambda draw: draw.randrange(15 * 10**17, 19 * 10**17) // draw.choice([1, 10**3, 10**6]),
}
# Each layout prints a list of numbers, and none of them says whether they are cards.
IN_A_SERIES = {
    "JSON list": json.dumps,
    "indented list": lambda numbers: json.dumps([str(each) for each in numbers], indent=2),
    "JSON records": lambda numbers: json.dumps([{"n": n, "value": each} for n, each in enumerate(numbers)]),
    "CSV": lambda numbers: "n,value,city\n" + "".join(f"{n},{each},Oslo\n" for n, each in enumerate(numbers)),
    "Markdown": lambda numbers: "| n | value |\n|---|---|\n" + "".join(f"| a | {each} |\n" for each in numbers),
    "lines": lambda numbers: "\n".join(map(str, numbers)),
    "XML": lambda numbers: "".join(f"<row><value>{each}</value></row>" for each in numbers),
    "log": lambda numbers: "".join(f"INFO done ref={each} ok\n" for each in numbers),
}
NAMED = ['{{"hash": {}}}', "st_ino={}", '{{"startTime": "{}"}}', "read {} bytes", "https://example.com/a/status/{}"]
ALONE = ["{}", "Please use {} next time.", "Next time: {}", "Amount: {}", "POST /pay/{}/confirm", "{}/12/29", "- {}"]
# These are prefixes and lengths of Visa, Mastercard, Mir, American Express, Diners Club, JCB, Discover and UnionPay.
ISSUERS = [("4", 16), ("4", 19), ("37", 15), ("34", 15), ("36", 14), ("305", 14)]
ISSUERS += [(str(each), 16) for each in (51, 55, 2221, 2720, 2200, 2204, 3528, 3589, 6011, 644, 649, 65, 62)]


def cards(draw):
    starts = (prefix + "".join(draw.choices("0123456789", k=length - len(prefix) - 1)) for prefix, length in ISSUERS)
    return [int(start + luhn.calc_check_digit(start)) for start in starts]


def texts(numbers, forms):
    return [form.format(each) for form in forms for each in numbers]


def hidden(masker, texts):
    return sum(masker.text(text, {}).count("[REDACTED:credit_card]") for text in texts)


def measure(rounds):
    """For each group, how many numbers were hidden and how many there were."""
    masker, draw = Masker(Mask()), Random(1)
    others = [[make(draw) for _ in range(50)] for make in NUMBERS.values() for _ in range(rounds)]
    real = [cards(draw) for _ in range(rounds)]
    groups = {
        "numbers in a series": (others, lambda numbers: [each(numbers) for each in IN_A_SERIES.values()], IN_A_SERIES),
        "named numbers": (others, lambda numbers: texts(numbers, NAMED), NAMED),
        "numbers alone": (others, lambda numbers: texts(numbers, ALONE), ALONE),
        "cards in a series": (real, lambda numbers: [each(numbers) for each in IN_A_SERIES.values()], IN_A_SERIES),
        "cards alone": (real, lambda numbers: texts(numbers, ALONE), ALONE),
    }
    return {
        name: (sum(hidden(masker, printed(each)) for each in lists), sum(map(len, lists)) * len(layouts))
        for name, (lists, printed, layouts) in groups.items()
    }


if __name__ == "__main__":
    for name, (count, total) in measure(20).items():
        print(f"{name}: {count:,} of {total:,} hidden ({count / total:.2%})")
