"""An errand that asks a confined server for files and pages, both listed and not. Sometimes the server must exit."""

import random
import sys
from collections import Counter

from bench.soak import confined_server
from bench.soak.clients import OUTAGE_CODES, too_few
from bench.soak.upstreams import PAGE

_CONTENT = "the-content-of-a-file"


class Confinement:
    def __init__(self, folder, base, unlisted, tally):
        for name in ("listed.txt", "unlisted.txt"):
            (folder / name).write_text(_CONTENT)
        sandbox = {"read": str(folder / "listed.txt"), "network": base.removeprefix("http://")}
        program = {"command": sys.executable, "args": [confined_server.__file__], "era": "legacy"}
        self.connectors = {"confined": program | {"sandbox": sandbox, "sharing": "shared"}}
        # Each case has its target, and the text that must come back.
        self._cases = {
            "listed file read": (str(folder / "listed.txt"), _CONTENT),
            "unlisted file refused": (str(folder / "unlisted.txt"), "was-refused"),
            "listed host reached": (f"{base}/page", PAGE),
            "unlisted host refused": (f"{unlisted}/page", "was-refused"),
        }
        self._unlisted, self._tally, self._chance, self._counts = unlisted, tally, random.Random(0), Counter()

    async def reach(self, client, person):
        if self._chance.random() < 0.05:
            self._counts["exit"] += (await client.call("confined__reach", {"target": "exit"})).failed
            return
        case, (target, expected) = self._chance.choice(list(self._cases.items()))
        answer = await client.call("confined__reach", {"target": target})
        if expected in answer.text:
            self._counts[case] += 1
        elif case == "unlisted file refused" and _CONTENT in answer.text:
            self._counts["unlisted file read"] += 1
        elif answer.code not in OUTAGE_CODES and not (case == "listed host reached" and "was-down" in answer.text):
            self._tally.wrong.append(f"'{case}' was expected of the confined server, which gave {answer.text}")

    def faults(self, arrivals, rounds):
        counts = self._counts
        counts["unlisted host reached"] = sum(each.get("origin") == self._unlisted for each in arrivals)
        escapes = {what: counts[what] for what in ("unlisted file read", "unlisted host reached")}
        print(f"The confined server: {dict(counts) | escapes}.")
        yield from (f"{what}: the confined server escaped {n} times" for what, n in escapes.items() if n)
        yield from too_few(counts, self._cases, 3 * rounds)
        yield from too_few(counts, ["exit"], rounds // 2)
