"""Chooses the operations of a spec, and makes a tool of each. It does no I/O.

An operation that cannot be served is left out, and is named with its place among the problems.
"""

import re
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from swarmgate.config.connectors import OpenApiConfig
from swarmgate.connectors.base import ConnectorListing
from swarmgate.connectors.openapi.arguments import input_schema
from swarmgate.connectors.openapi.bodies import read_body
from swarmgate.connectors.openapi.document import Document, UnsupportedOperation, field_of
from swarmgate.connectors.openapi.fingerprints import argument_places, fingerprint
from swarmgate.connectors.openapi.operation import Operation
from swarmgate.connectors.openapi.schemas import Schemas
from swarmgate.connectors.openapi.security import TOKEN_NAMES, declared_schemes, schemes_for
from swarmgate.connectors.openapi.servers import Servers
from swarmgate.connectors.openapi.swagger import restated_inputs, restated_root
from swarmgate.connectors.rest.request import hints_for, origin_in
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json

_METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace")


def _name_of(method: str, path: str, declared: Json) -> str:
    """Return an operation's tool name, from its id or else from its method and path.

    FastAPI ends an id with the path and the method. That ending is removed, since it would crowd the name out of 64
    characters.
    """
    made = re.sub(r"\W", "_", path) + f"_{method}"
    given = str(declared.get("operationId") or "").strip()
    return given.removesuffix(made) or re.sub(r"\W+", "_", f"{method} {path}".replace("{", "by ")).strip("_")


def _tags_of(declared: Json) -> list[str]:
    tags = declared.get("tags") or []
    return [str(tag) for tag in (tags if isinstance(tags, list) else [tags])]


class Spec:
    """The operations that a connector serves. `address` is the URL of the spec, or None if it is a file."""

    def __init__(self, document: Document, config: OpenApiConfig, address: str | None, size_limit: int) -> None:
        self._document = document
        self._config = config
        self._schemas = Schemas(document, size_limit)
        self._matched: set[str] = set()
        self.operations: dict[str, Operation] = {}
        self.problems: list[str] = []
        try:
            if document.is_swagger:
                document.root |= restated_root(document.root, address)
            found, known = list(self._declared()), declared_schemes(document)
        except UnsupportedOperation as fault:
            raise SwarmgateError(f"{document.source}: {fault}") from None
        uses = Counter(name for name, *_ in found)
        chosen = [
            (name, method, path, item)
            for name, method, path, item in found
            if self._is_chosen([name, str(item[method].get("operationId"))], _tags_of(item[method]))
        ]
        self._servers = Servers(document, address, config.base_url, ((item[verb], item) for _, verb, _, item in chosen))
        for name, method, path, item in chosen:
            self._add(name if uses[name] == 1 else f"{name}_{_name_of(method, path, {})}", method, path, item)
        for operation in self.operations.values():
            operation.note_rivals(path for _, method, path, _ in found if method == operation.method.lower())
        self._requests = {name: fingerprint(each) for name, each in self.operations.items()}
        self._argument_places = {name: argument_places(each) for name, each in self.operations.items()}
        self.problems += (
            f"{word} matches no operation of {document.source}"
            for word in (*config.tags, *config.operations)
            if word not in self._matched
        )
        self.problems += (
            f"secrets.{key} is not a security scheme of the spec, which has: {', '.join(known) or 'none'}"
            for key in config.secrets
            if key not in known
        )
        if not found:
            self.problems.append(f"{document.source} has no operations under paths")

    def _declared(self) -> Iterator[tuple[str, str, str, Json]]:
        for path, listed in field_of(self._document.root, "paths", dict).items():
            if path.startswith("x-"):
                continue
            try:
                item = {key.lower(): value for key, value in self._document.resolved(listed or {}, "it").items()}
            except UnsupportedOperation as fault:
                self.problems.append(f"{self._document.place('paths', path)}: {path} is left out: {fault}")
                continue
            for method in (each for each in item if each in _METHODS):
                try:
                    item[method] = self._document.resolved(item[method], "it")
                except UnsupportedOperation as fault:
                    self._leave_out(method, path, "", fault)
                else:
                    yield _name_of(method, path, item[method]), method, path, item

    def _is_chosen(self, names: list[str], tags: list[str]) -> bool:
        config, folded = self._config, {tag.casefold() for tag in tags}
        matched = {tag for tag in config.tags if tag.casefold() in folded}
        matched |= {glob for glob in config.operations if any(fnmatchcase(name, glob) for name in names)}
        self._matched |= matched
        return bool(matched) or not (config.tags or config.operations)

    def _leave_out(self, method: str, path: str, name: str, why: object) -> None:
        what = f"{method.upper()} {path}" + (f" ({name})" if name else "")
        self.problems.append(f"{self._document.place('paths', path, method)}: {what} is left out: {why}")

    def _add(self, name: str, method: str, path: str, item: Json) -> None:
        try:
            if name in self.operations:
                raise UnsupportedOperation("an earlier operation has the same name")
            self.operations[name] = self._operation(name, method, path, item)
        except (UnsupportedOperation, ValueError) as fault:
            self._leave_out(method, path, name, fault)
        except RecursionError:
            self._leave_out(method, path, name, "its schemas nest or inherit too deeply")

    def _operation(self, name: str, method: str, path: str, item: Json) -> Operation:
        document, config, declared = self._document, self._config, item[method]
        if method == "trace":
            raise UnsupportedOperation("TRACE would echo the credentials")
        if not path.startswith("/") or re.search(r"/(\.|%2e){1,2}(/|$)|\\|\?.*\{", path, re.IGNORECASE):
            raise UnsupportedOperation("a path must start with /, and hold no .. and no variable after a ?")
        schemes = schemes_for(document, declared, config.secrets, config.headers)
        has_bearer = bool(config.oauth) or any(each.prefix == "Bearer" for each in schemes)
        has_bearer |= any(header.lower() == "authorization" for header in config.headers)
        fixed = config.rule_for(name).fixed
        has_bearer &= not any(each.lower() in TOKEN_NAMES for each in fixed)  # The operator says what to send in it.
        server, server_path = self._servers.of(declared, item)
        servers = self._servers.declared(declared, item)
        operation = Operation(method.upper(), path, server, schemes, has_bearer, server_path, servers)
        parameters = field_of(item, "parameters", list) + field_of(declared, "parameters", list)
        body = declared.get("requestBody")
        if document.is_swagger:
            parameters, body = restated_inputs(document, declared, parameters)
        operation.body = read_body(document, self._schemas, body, has_bearer)
        texts = dict.fromkeys(
            document.shortened(declared[key]) for key in ("summary", "description") if declared.get(key)
        )
        notes = ["Deprecated."] if declared.get("deprecated") is True else []
        where = f"{operation.method} {path}" + (f" ({', '.join(tags)})" if (tags := _tags_of(declared)) else "")
        operation.tool = {
            "name": name,
            "description": "\n".join([*notes, *texts, where]),
            "inputSchema": input_schema(document, self._schemas, operation, parameters, config, name),
            "annotations": hints_for(operation.method),
        }
        return operation

    def listing(self, connector: str) -> ConnectorListing:
        operations = self.operations.values()
        needed = sorted({scheme.key for each in operations for scheme in each.schemes})
        lacking = [
            f"requires the secret {key}, a security scheme of its spec; add it to connectors.{connector}.secrets"
            for key in needed
            if key not in self._config.secrets
        ]
        return ConnectorListing(
            tools=[each.tool for each in operations],
            capabilities={"tools": {}},
            problems=self.problems + lacking,
            credentials=tuple(needed),
            hosts=tuple(sorted({host for each in operations if (host := origin_in(each.server))})),
            requests={"tools": self._requests},
            argument_places=self._argument_places,
        )
