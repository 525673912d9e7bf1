"""Finds the tool, prompt or resource that a call asks for, and checks the form of its arguments."""

from difflib import get_close_matches
from typing import Any

from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue import resources
from swarmgate.catalogue.apps import claimants, tool_for_app
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.pipeline.call import TOOL_CALL, UNRESOLVED, Call
from swarmgate.pipeline.refusals import shown_name, unavailable
from swarmgate.protocol.headers import check_params
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.tool_names import SEPARATOR

MAX_NAME = 8192  # A name or a URI may have this many characters.
_OTHER_PROJECT = " here: its connector is only for agents that work in its projects, through `swarmgate stdio`"


def requested_entry(call: Call) -> tuple[str, Any]:
    """The kind of entry that a call asks for, and the name that it gives, unchecked."""
    if call.method == TOOL_CALL:
        return "tool", call.params.get("name")
    ref = call.params.get("ref") if call.method == "completion/complete" else call.params
    ref = ref if isinstance(ref, dict) else {}
    if call.method == "resources/read" or ref.get("type") == "ref/resource":
        return "resource", ref.get("uri")
    return "prompt", ref.get("name")


def look_up(call: Call, catalogue: Catalogue, kind: str, name: str) -> CatalogueEntry | None:
    """Another project's tool or prompt is found too, so that its refusal can say why."""
    scopes, token_id = call.token.scopes, call.token.id
    if kind == "resource":
        return resources.route(catalogue, name, scopes, token_id)
    elsewhere = (
        each.view_for(token_id).entries for each in catalogue.backends.values() if each.name in catalogue.projects
    )
    tables = (
        each.tools if kind == "tool" else each.prompts for each in (catalogue.entries_for(scopes, token_id), *elsewhere)
    )
    return next((table[name] for table in tables if name in table), None)


def resolve_listed(call: Call, catalogue: Catalogue) -> bool:
    """Resolve the usual call, of a listed tool that the token may use. Any other is left to `resolve`."""
    name = call.params.get("name")
    tool = catalogue.entries.tools.get(name) if call.method == TOOL_CALL and isinstance(name, str) else None
    if (
        tool is None
        or tool.connector in catalogue.particular
        or not call.token.scopes.permits(tool.scope_name, tool.verb)
    ):
        return tool is not None and _resolve_own(call, catalogue, tool)
    call.tool, call.backend = tool, catalogue.backends[tool.connector]
    return True


def _resolve_own(call: Call, catalogue: Catalogue, anyones: CatalogueEntry) -> bool:
    """Resolve the usual call of someone who is logged in, to the tool of this name in their own listing."""
    token, backend = call.token, catalogue.backends.get(anyones.connector)
    if not (backend and backend.personal and backend.personal.is_listed_for(token.id)):
        return False
    tool = backend.view_for(token.id).entries.tools.get(anyones.name)
    if tool is None or backend.name in catalogue.projects or not token.scopes.permits(tool.scope_name, tool.verb):
        return False
    call.tool, call.backend = tool, backend
    return True


async def resolve(call: Call, catalogue: Catalogue) -> None:
    """Set the call's tool and backend, or refuse it. An unknown name waits for a connector that is still starting."""
    call.tool = UNRESOLVED
    kind, name = requested_entry(call)
    if not isinstance(name, str) or len(name) > MAX_NAME:
        field = "uri" if kind == "resource" else "name"
        raise RpcError(INVALID_PARAMS, f"{call.method} needs the {kind}'s {field}, in at most {MAX_NAME} characters.")
    scopes, token_id = call.token.scopes, call.token.id
    entry = look_up(call, catalogue, kind, name)
    if kind == "tool" and not (entry and catalogue.offers(entry.connector, scopes)):
        entry = await _called_by_app(catalogue, name, scopes, token_id) or entry
    if entry is None:
        if kind != "resource" and not scopes.allows(name):  # The refusal does not show whether it exists.
            raise _forbidden(name)
        if not catalogue.offers(name.partition(SEPARATOR)[0], scopes):
            raise _forbidden(name, _OTHER_PROJECT)
        await catalogue.list_for(token_id, scopes)
        unread = await catalogue.await_owner(name)
        entry = look_up(call, catalogue, kind, name)
        if unread:
            raise unavailable(unread.name, unread.health.last_error or "is still starting", unread.health.pause_left())
    if (entry := catalogue.withheld(f"{kind}s", name, scopes, token_id) or entry) is None:
        raise unknown(call, catalogue, kind, name)
    call.tool, call.backend = entry, catalogue.backends[entry.connector]
    if not scopes.allows(entry.scope_name):
        raise _forbidden(name)
    if not catalogue.offers(entry.connector, scopes):
        raise _forbidden(name, _OTHER_PROJECT)
    if not scopes.permits(entry.scope_name, entry.verb):
        raise _forbidden(name, ": the token is read-only, and this tool can change things")
    if kind == "resource" and entry.own_name != name:
        uri = {"uri": entry.own_name}
        call.params = call.params | (uri if call.method == "resources/read" else {"ref": call.params["ref"] | uri})


async def _called_by_app(catalogue: Catalogue, name: str, scopes: Scopes, token_id: str) -> CatalogueEntry | None:
    """The tool that an MCP App means by a name without a prefix."""
    if SEPARATOR not in name and not catalogue.ready:
        await catalogue.settle()
    if name in catalogue.entries_for(scopes, token_id).tools or not (
        owners := claimants(catalogue, scopes, token_id).get(name)
    ):
        return None
    if len(owners) > 1:
        raise Refusal(
            Code.FORBIDDEN,
            f"Several connectors with apps have a tool called {shown_name(name)}, so it is not clear which is meant.",
            "Nothing was sent. Use the tool's listed name, or a token that is allowed only one of these connectors.",
        )
    return tool_for_app(owners[0], name, token_id)


def is_by_own_name(call: Call) -> bool:
    """Whether a tool was called without its prefix, as an MCP App calls it."""
    return call.method == TOOL_CALL and call.params["name"] != call.tool.name


def _forbidden(name: str, why: str = "") -> Refusal:
    return Refusal(
        Code.FORBIDDEN,
        f"Your token may not use {shown_name(name)}{why}.",
        "Do not retry. Use what is listed for you, or ask a person for wider access.",
    )


def refusal_by_rules(call: Call) -> Refusal | None:
    """The refusal of a call that has yet to be sent, if its token has been denied the tool since the call arrived."""
    if call.backend and not call.sent and call.token.scopes.deny and not call.token.scopes.allows(call.tool.scope_name):
        return _forbidden(call.tool.name)
    return None


def refusal_by_catalogue(call: Call, catalogue: Catalogue) -> Refusal | None:
    """The refusal of a call that has yet to be sent, if its tool has been withdrawn or restricted since it arrived."""
    if call.backend is None or call.sent:
        return None
    tool, scopes, kind = call.tool, call.token.scopes, requested_entry(call)[0]
    if (backend := catalogue.backends.get(tool.connector)) is None or not catalogue.offers(tool.connector, scopes):
        return _withdrawn(tool)
    if kind == "tool":
        config = backend.connector.config
        rule = config.rule_for(tool.own_name)
        if rule.hidden or (config.expose == "handoff" and not tool.by_handoff):
            return _withdrawn(tool)
        if not tool.rule.approve and (rule.approve or (rule.confirm and not tool.rule.confirm)):
            return Refusal(
                Code.APPROVAL_REQUIRED,
                f"{tool.name} came to need a person's approval while this call waited. Nothing was sent.",
                "Call again with the same arguments, to ask for approval.",
                actions=[tool.name],
            )
    if backend.listing is None:  # The connector has just been replaced. The call is judged again once it has listed.
        return None
    view = backend.view_for(token_id := call.token.id)
    if backend.personal and backend is call.backend and view is backend.view:
        return None  # Its caller's login has ended, and they will be told how to log in.
    if kind == "resource":
        return (
            _withdrawn(tool) if view.withheld or catalogue.withheld("resources", tool.name, scopes, token_id) else None
        )
    now = (view.entries.tools if kind == "tool" else view.entries.prompts).get(tool.name)
    return None if now and scopes.permits(now.scope_name, now.verb) else _withdrawn(tool)


def _withdrawn(tool: CatalogueEntry) -> Refusal:
    return Refusal(
        Code.FORBIDDEN,
        f"{shown_name(tool.name)} was withdrawn while this call waited. Nothing was sent.",
        "Do not retry. Use what is listed for you now, or ask a person.",
    )


def unknown(call: Call, catalogue: Catalogue, kind: str, name: str) -> RpcError:
    if kind == "resource":
        message = f"Unknown resource: {shown_name(name)}"
        if resources.first_with(catalogue, name, call.token.scopes, call.token.id):
            message = (
                f"Several connectors have {shown_name(name)}, and an app may mean its own. "
                "Use the URI that is listed, or a token that is allowed only one of these connectors."
            )
        return RpcError(RESOURCE_NOT_FOUND, message, {"uri": name})
    names = [entry.name for entry in catalogue.permitted(f"{kind}s", call.token.scopes, call.token.id)]
    close = [each for each in names if each.endswith(f"__{name}")][:3] or get_close_matches(name[:64], names[:500], 3)
    advice = f"Did you mean {' or '.join(close)}?" if close else f"List the {kind}s to see what there is."
    return RpcError(INVALID_PARAMS, f"Unknown {kind}: {shown_name(name)}. {advice}")


def parse_arguments(call: Call) -> Json:
    """The call's arguments, if they are an object that agrees with any headers that mirror it."""
    if not isinstance(arguments := call.params.get("arguments"), dict) and arguments is not None:
        raise RpcError(INVALID_PARAMS, "arguments must be an object.")
    if call.tool.param_headers and call.request_headers is not None:
        check_params(call.tool.param_headers, arguments, call.request_headers)
    return arguments or {}


def validate_schema(entry: CatalogueEntry, arguments: Any) -> None:
    """Check arguments on the event loop. This is only for the gateway's own schemas, which are quick to check."""
    refuse_problems(entry, entry.arguments.problems(arguments))


def refuse_problems(entry: CatalogueEntry, problems: list[str]) -> None:
    if problems:
        raise bad_arguments(entry, f"The arguments do not fit the input schema of {entry.name}. {'; '.join(problems)}.")


def bad_arguments(entry: CatalogueEntry, message: str) -> Refusal:
    advice = "Nothing was sent. Correct the arguments and call again."
    return Refusal(Code.VALIDATION_ERROR, message, advice, actions=[entry.name])
