"""Reads an agent's card, and makes tools from it. It does no I/O."""

from collections.abc import Callable

import msgspec

from swarmgate.connectors.base import NotSent
from swarmgate.protocol import a2a
from swarmgate.protocol.a2a import A2aObject
from swarmgate.protocol.jsonrpc import Json

SEND, GET, CANCEL = "send_message", "get_task", "cancel_task"
# The list of skills stops after this many characters, since a model reads the whole description.
_MAX_SKILLS_TEXT = 8000
_MAX_LINE = 500


class Interface(A2aObject):
    url: str
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str | None = None


class Capabilities(A2aObject):
    streaming: bool | None = None
    extended_agent_card: bool | None = None


class Skill(A2aObject):
    id: str = ""
    name: str = ""
    description: str = ""


class Requirement(A2aObject):
    schemes: Json = msgspec.field(default_factory=dict)


class Card(A2aObject):
    name: str
    description: str = ""
    supported_interfaces: list[Interface] = msgspec.field(default_factory=list)
    capabilities: Capabilities = msgspec.field(default_factory=Capabilities)
    skills: list[Skill] | None = None
    security_requirements: list[Requirement] | None = None

    def interface(self) -> Interface:
        """Return the first interface that the gateway can speak. Raise `NotSent` if there is none."""
        for each in self.supported_interfaces:
            if each.protocol_binding.upper() == a2a.BINDING and a2a.is_spoken(each.protocol_version):
                return each
        offered = ", ".join(f"{each.protocol_binding} {each.protocol_version}" for each in self.supported_interfaces)
        offered = offered if len(offered) <= _MAX_LINE else "only other interfaces"
        found = f"offers {offered}" if offered else "lists no supportedInterfaces, like those of A2A 0.3"
        raise NotSent(f"has a card that {found}, and the gateway speaks {a2a.BINDING} {a2a.VERSION}")

    def hide_secrets(self, scrub: Callable[[str], str]) -> None:
        """Hide secrets in the card's texts. Call it before `tools_of`, which shortens them and joins their lines."""
        self.name, self.description = scrub(self.name), scrub(self.description)
        for skill in self.skills or ():
            skill.id, skill.name, skill.description = map(scrub, (skill.id, skill.name, skill.description))

    def credentials(self) -> tuple[str, ...]:
        return tuple(sorted({name for each in self.security_requirements or () for name in each.schemes}))


def _skills(skills: list[Skill]) -> str:
    text = ""
    for shown, skill in enumerate(skills):
        if len(text) > _MAX_SKILLS_TEXT:
            return f"{text}\n- and {len(skills) - shown} more"
        text += "\n- " + " ".join(f"{skill.name or skill.id}: {skill.description}".split())[:_MAX_LINE]
    return text


def _schema(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _string_property(description: str) -> Json:
    return {"type": "string", "description": description}


def tools_of(card: Card) -> list[Json]:
    name, skills = card.name[:_MAX_LINE], _skills(card.skills or [])
    one_task = _schema(["task_id"], task_id=_string_property(f"As {SEND} gave it."))
    about = f"Send a message to the agent {name}. {card.description[: 4 * _MAX_LINE]}".strip()
    return [
        {
            "name": SEND,
            "description": f"{about}\nIts skills:{skills}" if skills else about,
            "inputSchema": _schema(
                [],
                text=_string_property("What to ask or tell it. Give text, data or both."),
                data={"type": "object", "description": "Structured input."},
                context_id=_string_property("From an earlier result, to go on with that conversation."),
                task_id=_string_property("From a result whose state is input_required, to answer it."),
                wait={"type": "boolean", "description": f"false returns at once. Then use {GET}."},
            ),
        },
        {
            "name": GET,
            "description": f"Get the state and the results of a task of the agent {name}.",
            "inputSchema": one_task,
            "annotations": {"readOnlyHint": True},
        },
        {"name": CANCEL, "description": f"Ask the agent {name} to stop a task.", "inputSchema": one_task},
    ]
