"""Lua scripts, put together from files."""

from hashlib import blake2b, sha1
from importlib.resources import files

PREFIX = "swarmgate:"
_FRAME = (files(__package__) / "frame.lua").read_text()


def micros(seconds: float) -> int:
    """Scripts count time in whole microseconds, which pass through Lua and Redis unrounded."""
    return round(seconds * 1_000_000)


def word(*texts: str) -> str:
    """Stands for text of a caller's choosing in the name of a key, where it could pass for a separator."""
    return blake2b(repr(texts).encode(), digest_size=16).hexdigest()


class Script:
    """Files of a package that add functions to the table `op`. What else they may use is listed in frame.lua."""

    def __init__(self, package: str, *names: str, uses: tuple[str, ...] = ()) -> None:
        """`uses` names the files of helpers, beside this module, that go before them."""
        sources = [
            *(files(__package__) / f"{name}.lua" for name in uses),
            *(files(package) / f"{name}.lua" for name in names),
        ]
        body = "\n".join(source.read_text() for source in sources)
        self.text = _FRAME.replace("--[[BODY]]", body)
        self.sha = sha1(self.text.encode(), usedforsecurity=False).hexdigest()
