"""Loads a manifest and checks its references.

A tool, a resource or a prompt with a mistake is left out, and is named among the problems.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import re2

from swarmgate.config.errors import Place
from swarmgate.config.manifest import Execute, Manifest, ManifestConnection, ManifestResource, ManifestTool, Prompt
from swarmgate.config.yaml_file import YamlFile
from swarmgate.connectors.base import ConnectorListing
from swarmgate.connectors.manifest.listing import URI_VARIABLE, listed_prompt, listed_resource, listed_tool
from swarmgate.connectors.manifest.placeholders import BUILT_IN, PLACEHOLDER, texts_in
from swarmgate.connectors.manifest.routes import ManifestRoute, split_url
from swarmgate.connectors.manifest.shaping import Shaper
from swarmgate.connectors.rest.request import origin_in
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json


def _is_in_a_body(place: Place) -> bool:
    return place[:1] == ("tools",) and place[2:4] == ("execute", "body")


class LoadedManifest:
    """A checked manifest with its routes. Loading raises `SwarmgateError` if the whole file is unusable."""

    def __init__(self, path: Path, json_depth: int) -> None:
        self._file = YamlFile(path, typed=_is_in_a_body)
        self.manifest = manifest = self._file.parse(Manifest)
        self.tools: dict[str, tuple[ManifestTool, ManifestRoute]] = {}
        self.prompts: dict[str, Prompt] = {}
        self.resources: dict[str, tuple[ManifestResource, ManifestRoute | None]] = {}
        self.problems: list[str] = []
        try:
            self.shaper = Shaper(manifest.settings, json_depth)
        except ValueError as error:
            raise SwarmgateError(self._file.describe(("settings", "dlp", "patterns"), str(error))) from None
        for name, connection in manifest.connections.items():
            try:
                self._check_connection(connection)
            except ValueError as error:
                raise SwarmgateError(self._file.describe(("connections", name), str(error))) from None
        for index, tool in enumerate(manifest.tools):
            with self._leaving_out_on_error(("tools", index), tool.name):
                _add(self.tools, tool.name, (tool, self._tool_route(tool)))
        for index, resource in enumerate(manifest.resources):
            with self._leaving_out_on_error(("resources", index), resource.name):
                _add(self.resources, resource.uri, (resource, self._resource_route(resource)))
        for index, prompt in enumerate(manifest.prompts):
            with self._leaving_out_on_error(("prompts", index), prompt.name):
                _add(self.prompts, prompt.name, prompt)
        self._note_unused_settings()

    @contextmanager
    def _leaving_out_on_error(self, place: Place, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.problems.append(self._file.describe(place, f"{name} is left out: {error}"))

    def _check_placeholders(self, templates: Any, names: Collection[str]) -> None:
        for text in texts_in(templates):
            for match in PLACEHOLDER.finditer(text):
                if match["name"] and match["name"] not in (*names, *BUILT_IN):
                    raise ValueError(f"{match[0]} names no parameter; there are: {', '.join(names) or 'none'}")
                if match["secret"] and match["secret"] not in self.manifest.secrets:
                    raise ValueError(f"{match[0]} is not declared under secrets")

    def _check_connection(self, connection: ManifestConnection) -> None:
        base, auth = connection.base_url.strip(), connection.auth.model_dump() if connection.auth else {}
        if any(match["name"] for text in texts_in([base, auth]) for match in PLACEHOLDER.finditer(text)):
            raise ValueError("an argument cannot be part of a host, a base_url or auth; put it in the path")
        if any("${" in PLACEHOLDER.sub("", text) for text in texts_in([base, auth, connection.headers])):
            raise ValueError("a secret is written ${SECRETS.KEY}")
        if not base.startswith("${") and origin_in(PLACEHOLDER.sub("1", base)) is None:
            raise ValueError("its address must start with http:// or https://, and name a host")
        self._check_placeholders([base, auth], ())

    def _route(
        self, execute: Execute, names: Collection[str], connection: ManifestConnection | None = None
    ) -> ManifestRoute:
        known = self.manifest.connections
        if (connection := connection or known.get(execute.connection)) is None:
            raise ValueError(f"there is no connection {execute.connection}; there are: {', '.join(known) or 'none'}")
        route = ManifestRoute.of(connection, execute)
        if "://" in route.path:
            raise ValueError("its path is a whole URL; the host belongs in the connection's base_url")
        if single := URI_VARIABLE.search(PLACEHOLDER.sub("", route.path)):
            raise ValueError(f"a parameter in its path is written {{{single[0]}}}")
        self._check_placeholders(
            [route.path, [value for _, value in route.query], route.body, connection.headers], names
        )
        return route

    def _tool_route(self, tool: ManifestTool) -> ManifestRoute:
        route = self._route(tool.execute, tool.parameters)
        for match in PLACEHOLDER.finditer(route.path):
            if (
                (parameter := tool.parameters.get(match["name"]))
                and not parameter.required
                and parameter.default is None
            ):
                raise ValueError(f"{match[0]} is in its path, so it must be required or have a default")
        return route

    def _resource_route(self, resource: ManifestResource) -> ManifestRoute | None:
        source, connection, path = resource.execute, None, resource.execute.path
        if source.type == "static":
            return None
        if source.method not in ("GET", "HEAD"):
            raise ValueError(
                f"reading a resource must change nothing, so it cannot use {source.method}; make it a tool"
            )
        if source.type == "fetch":
            base, path = split_url(URI_VARIABLE.sub(r"{{\1}}", source.url))
            connection = ManifestConnection(type="rest", base_url=base, headers=source.headers)
            self._check_connection(connection)
        execute = Execute(connection=source.connection, method=source.method, path=URI_VARIABLE.sub(r"{{\1}}", path))
        return self._route(execute, URI_VARIABLE.findall(resource.uri), connection)

    def _note_unused_settings(self) -> None:
        settings = self.manifest.settings
        unused: dict[Place, object] = {
            ("exposition",): settings.exposition != "flat",
            ("lifecycle",): settings.lifecycle,
            ("finops", "toon_compression"): settings.finops and settings.finops.toon_compression,
        }
        self.problems += (
            self._file.describe(("settings", *place), "has no effect here") for place, given in unused.items() if given
        )
        self.problems += (
            self._file.describe(("server", "capabilities", kind), f"has no effect, so its {kind} are still served")
            for kind in ("tools", "resources", "prompts")
            if getattr(self.manifest.server.capabilities, kind) is False and getattr(self.manifest, kind)
        )

    def resource_at(self, uri: str) -> tuple[ManifestResource, ManifestRoute | None, Json] | None:
        """Return the resource that matches a URI, with its route and the values of its template's variables."""
        for template in sorted(self.resources, key=lambda each: each != uri):
            parts = URI_VARIABLE.split(template)
            if match := re2.fullmatch("([^/]+)".join(map(re2.escape, parts[::2])), uri):
                return *self.resources[template], dict(zip(parts[1::2], map(unquote, match.groups()), strict=True))
        return None

    def listing(self) -> ConnectorListing:
        resources = [listed_resource(resource) for resource, _ in self.resources.values()]
        routed: list[tuple[object, ManifestRoute | None]] = [*self.tools.values(), *self.resources.values()]
        offered = {"tools": self.tools, "prompts": self.prompts, "resources": self.resources}
        reads = {uri: route.fingerprint() if route else "static" for uri, (_, route) in self.resources.items()}
        return ConnectorListing(
            tools=[listed_tool(tool) for tool, _ in self.tools.values()],
            prompts=[listed_prompt(prompt) for prompt in self.prompts.values()],
            resources=[each for each in resources if "uri" in each],
            templates=[each for each in resources if "uriTemplate" in each],
            capabilities={kind: {} for kind, parts in offered.items() if parts},
            instructions=self.manifest.server.instructions,
            problems=list(self.problems),
            credentials=tuple(sorted(key for key, secret in self.manifest.secrets.items() if secret.required)),
            hosts=tuple(sorted({_host_of(route.connection) for _, route in routed if route})),
            requests={
                "tools": {name: route.fingerprint() for name, (_, route) in self.tools.items()},
                "resources": {uri: each for uri, each in reads.items() if not URI_VARIABLE.search(uri)},
                "templates": {uri: each for uri, each in reads.items() if URI_VARIABLE.search(uri)},
            },
        )


def _host_of(connection: ManifestConnection) -> str:
    """Return a connection's host. A secret in it stays a placeholder, and never shows its value."""
    return split_url(connection.base_url)[0].rpartition("://")[2].rpartition("@")[2]


def _add(table: dict[str, Any], key: str, part: object) -> None:
    if table.setdefault(key, part) is not part:
        raise ValueError("an earlier one has the same name")
