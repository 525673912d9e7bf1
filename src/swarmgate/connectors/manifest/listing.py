"""Describes a manifest's tools, prompts and resources as MCP lists them. It does no I/O."""

import re

from swarmgate.config.manifest import ManifestParameter, ManifestResource, ManifestTool, Prompt
from swarmgate.connectors.rest.request import hints_for
from swarmgate.protocol.jsonrpc import Json

URI_VARIABLE = re.compile(r"(?<![{$])\{([\w.-]+)\}")


def _without_none(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def defaults_of(tool: ManifestTool) -> Json:
    return {name: each.typed(each.default) for name, each in tool.parameters.items() if each.default is not None}


def _property(parameter: ManifestParameter) -> Json:
    return _without_none(
        type=parameter.type,
        description=parameter.description,
        enum=[parameter.typed(each) for each in parameter.enum] if parameter.enum else None,
        default=None if parameter.default is None else parameter.typed(parameter.default),
    )


def listed_tool(tool: ManifestTool) -> Json:
    declared = tool.annotations.model_dump(exclude_none=True)
    hints = (
        hints_for(tool.execute.method) | ({"readOnlyHint": False} if declared.get("destructiveHint") else {}) | declared
    )
    return {
        "name": tool.name,
        "description": "\n\n".join(text.strip() for text in (tool.description, tool.instruction) if text),
        "inputSchema": {
            "type": "object",
            "properties": {name: _property(each) for name, each in tool.parameters.items()},
            "required": [name for name, each in tool.parameters.items() if each.required and each.default is None],
            "additionalProperties": False,
        },
        "annotations": hints | ({"destructiveHint": False} if hints["readOnlyHint"] else {}),
    }


def listed_prompt(prompt: Prompt) -> Json:
    arguments = [
        _without_none(name=name, description=each.description, required=each.required)
        for name, each in prompt.arguments.items()
    ]
    return _without_none(name=prompt.name, description=prompt.description, arguments=arguments)


def listed_resource(resource: ManifestResource) -> Json:
    key = "uriTemplate" if URI_VARIABLE.search(resource.uri) else "uri"
    return {key: resource.uri} | _without_none(
        name=resource.name, description=resource.description, mimeType=resource.mime_type
    )
