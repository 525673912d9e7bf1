"""What comes back from a handoff: its state, merged, and its summary, fenced."""

from html import escape

from swarmgate.protocol.jsonrpc import Json, encode

_INTENT = frozenset({"intent", "originalintent"})
_SUMMARY_LENGTH = 2000


def merge(held: Json, returned: Json) -> tuple[Json, list[str]]:
    """The new state, and the fields that differ. Nothing that comes back can alter the intent."""
    taken = {name: value for name, value in returned.items() if name.lower().replace("_", "") not in _INTENT}
    changed = [name for name, value in taken.items() if name not in held or encode(held[name]) != encode(value)]
    return held | taken, changed


def fence(specialist: str, summary: str) -> str:
    """A summary is written under the influence of what the specialist returned, so it is data and not instruction."""
    cut = summary[:_SUMMARY_LENGTH] + (" [cut]" if len(summary) > _SUMMARY_LENGTH else "")
    return f'<upstream_report source="{escape(specialist)}" trusted="false">\n{escape(cut)}\n</upstream_report>'
