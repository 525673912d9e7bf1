"""Works out, in memory, what `connect` and `disconnect` do to a client's files and to its token.

Connecting again first undoes the last connection's edits. So the rules are always worked out from the setup as the user
wrote it, and a rule that was added or removed since takes effect.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from swarmgate.config.connectors import ConnectorConfig
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.adoption import Adoption, Connection, Link, Snapshot
from swarmgate.onboarding.client_file import ClientFile, ClientServer
from swarmgate.onboarding.clients import KnownClient
from swarmgate.onboarding.edits import ClientFiles, Edit
from swarmgate.onboarding.entry import configuration_of, entry_for, is_gateway, token_of
from swarmgate.onboarding.plan import connector_for
from swarmgate.onboarding.setups import setup_of
from swarmgate.onboarding.setups.base import Setup
from swarmgate.onboarding.setups.moves import GatewayEntry, Move, TokenRule
from swarmgate.onboarding.translate import startup_notes, tool_filter, translate
from swarmgate.onboarding.variables import NOT_CARRIED
from swarmgate.protocol.jsonrpc import Json

NO_TOKEN_YET = "(hidden)"


class Connecting:
    """One run of `connect`. Making it reads and edits the files in memory, and writes nothing."""

    def __init__(
        self,
        client: KnownClient,
        config: Config,
        adoption: Adoption,
        wanted: Connection,
        replace: bool,
        tools_of: Callable[[str], list[str] | None],
    ) -> None:
        self.client, self.config, self.connection = client, config, wanted
        self._adoption, self.files = adoption, ClientFiles(client)
        self.gateway = GatewayEntry(self.files[wanted.path], (client.section, wanted.name), tools_of)
        self.old_entry = own_entry(self.gateway, config)
        self.earlier = next(
            (each for each in adoption.connections if (each.path, each.name) == (wanted.path, wanted.name)), None
        )
        for edit in reversed(self.earlier.edits if self.earlier else ()):
            if _folder_remains(self.files, edit):
                self.files.undo(edit)
        wanted.offers_all |= bool(self.earlier and self.earlier.offers_all)
        imports = [link for link in adoption.imports if link.client == client.name]
        self._links = (self.earlier.links if self.earlier else []) + imports
        self.setup = _read(client, self.files, self._links, self.gateway.file)
        self.set_token(token_of(self.old_entry) or NO_TOKEN_YET)
        self.setup.check_gateway(self.gateway, self.entry)
        wanted.edits += filter(None, map(self.files.apply, self.setup.settings_for(self.gateway)))

        self.unserved: list[ClientServer] = []  # No connector stands for these.
        moves = self._moves()
        self.setup.carry(moves, self.gateway)
        for move in moves:
            self._check_entry(move)
            self._keep_to_its_projects(move)
        self._hold_namesakes(moves)
        self.held = [move for move in moves if move.obstacles]
        self.made = [move for move in moves if not move.obstacles]
        self.still_direct: list[ClientServer] = []  # The gateway serves these, and the client also has them.
        for move in self.made:
            self._make(move, replace)

    @property
    def entry(self) -> Json:
        return self.gateway.file.section(*self.gateway.place)

    def set_token(self, token: str) -> None:
        if (entry := entry_for(self.client, self.config, token, self.entry)) != self.entry:
            self.gateway.file.put(self.gateway.place, entry)

    def _moves(self) -> list[Move]:
        """Pair each server that the client uses with its connector."""
        servers = list(self.setup.servers)
        if self.gateway.file not in self.setup.user_files() and not self.gateway.file.project:
            servers += self.gateway.file.servers()
        # A server that the user took out of the file keeps its connector, and its rules.
        origins = {server.origin for server in servers}
        for link in self._links:
            is_gone = link.origin not in origins and self.files[link.path].get(*link.place) is None
            if is_gone and link.connector in self.config.connectors and (not link.project or link.project.is_dir()):
                servers.append(link.server(self.files))
                origins.add(link.origin)
        of_others = {link.connector for link in self._adoption.imports}
        moves = []
        for server in servers:
            if server.disabled or is_gateway(server):
                continue
            links = [link for link in self._links if link.origin == server.origin]
            same = [link for link in links if link.entry == server.entry]
            linked = next((link.connector for link in same if not link.is_removed), None)
            free = self.config.connectors.keys() - (of_others - {link.connector for link in links})
            if connector := linked or connector_for(server, self.config, sorted(free)):
                moves.append(Move(server, connector))
            elif same and (same[0].is_replaced or server.file.get(*server.place) is None):
                # A server that has left the client stays away even though its connector has been removed.
                moves.append(Move(server, same[0].connector, is_removed=True))
            else:
                self.unserved.append(server)
        return moves

    def _check_entry(self, move: Move) -> None:
        """Carry over the tools that the server's entry switches off, and name its settings that are lost."""
        if (connector := self.config.connectors.get(move.connector)) is None:
            return
        notes: list[str] = []
        try:
            translate(move.server, self.config.file.parent, notes)
            notes += startup_notes(move.server, self.config.limits.stdio_start)
            enabled, disabled = tool_filter(move.server)
        except SwarmgateError as error:
            move.obstacles.append(str(error))
            return
        move.obstacles += [note for note in notes if note.startswith(NOT_CARRIED)]
        move.deny += [(tool, None) for tool in disabled]
        if enabled is not None and not _lists_only(connector, enabled):
            move.obstacles.append(f"the connector {move.connector} does not hide the tools that the client leaves out")
        if not connector.prefix and (move.deny or move.ask or move.edits):
            move.obstacles.append(f"its rules need the prefix that the connector {move.connector} turns off")

    def _keep_to_its_projects(self, move: Move) -> None:
        """Deny the connector wherever the client would not have used the server.

        The gateway applies a project to every folder under it, and a client may not.
        """
        server, home = move.server, Path.home().resolve()
        move.deny += [("*", each.project) for each in self.setup.overriding(server)]
        if server.project and home.is_relative_to(server.project):
            move.obstacles.append(f"the gateway would offer it in every project under {server.project}")
        elif server.project:
            move.deny += [("*", each) for each in self.setup.projects_inside(server.project)]
        for tool, folder in move.deny:
            inside = self.setup.projects_inside(folder) if folder else []
            spared = [each for each in inside if not {(tool, each), ("*", each)} & {*move.deny}]
            if folder and (spared or home.is_relative_to(folder)):
                move.obstacles.append(f"a rule for {folder} alone would also bind the projects under it")

    def _hold_namesakes(self, moves: list[Move]) -> None:
        """Leave a server alone if removing it would uncover, or cut in half, an entry of its name that stays."""
        while True:
            staying = self.unserved + [move.server for move in moves if move.obstacles]
            ties = [
                (move, other)
                for move in moves
                for other in staying
                if not move.obstacles
                and other.name == move.server.name
                and (
                    move.server in self.setup.overriding(other)
                    or (other in self.setup.overriding(move.server) and other.entry != other.file.get(*other.place))
                )
            ]
            if not ties:
                return
            for move, other in ties:
                move.obstacles.append(f"it goes with the server of the same name in {other.file.path}, which stays")

    def _make(self, move: Move, replace: bool) -> None:
        server, file = move.server, self.gateway.file
        replace |= any(link.is_replaced and link.origin == server.origin for link in self._links)
        if file in self.setup.user_files():
            removal = self.setup.removal(server)
        else:
            # The gateway's entry is in a file that the client does not read everywhere, such as a project's. Elsewhere
            # the client still needs the servers of its other files, so only this file's own are removed.
            removal = [Edit(kind="remove", path=file.path, place=server.place)] if server.file is file else []
        if server.file.get(*server.place) is None:
            removal = []
        elif not (replace and removal):
            self.still_direct.append(server)
        edits = move.edits + (removal if replace else [])
        self.connection.edits += [done for edit in edits if (done := self.files.apply(edit))]
        link = Link.of(self.client.name, server, move.connector)
        link.is_replaced, link.is_removed = replace and bool(removal), move.is_removed
        self.connection.links.append(link)

    def withheld(self) -> list[str]:
        """Return the connectors that came from servers which this client does not use."""
        if self.connection.offers_all:
            return []
        used = {move.connector for move in self.made + self.held if not move.is_removed}
        return sorted({link.connector for link in self._adoption.imports} - used)

    def token_rules(self) -> dict[str, list[str]]:
        deny = [f"{name}__*" for name in self.withheld()]
        # Without this, the gateway would be a way around whatever could not be carried.
        deny += [_written(move, ("*", move.server.project)) for move in self.held]
        for move in self.made:
            deny += [_written(move, rule) for rule in move.deny]
            if move.connector in self.config.connectors and not self.connection.offers_all:
                own = {each.server.project for each in self.made if each.connector == move.connector}
                projects = self.config.projects_of(self.config.connectors[move.connector]) or ()
                deny += [_written(move, ("*", at)) for at in projects if at not in own]
        for name in {*self.withheld(), *(move.connector for move in self.held)} & self.config.connectors.keys():
            if not self.config.connectors[name].prefix:
                deny += self._without_prefix(name)
        ask = [_written(move, rule) for move in self.made for rule in move.ask]
        return {"deny": sorted(set(deny)), "ask": sorted(set(ask) - set(deny))}

    def _without_prefix(self, connector: str) -> list[str]:
        if (tools := self.gateway.tools_of(connector)) is None:
            raise SwarmgateError(
                f"Cannot keep {connector} from {self.client.title}: it has no prefix, and lists nothing."
            )
        return tools

    def changed(self) -> list[ClientFile]:
        """Return the files to write. The rules come first, so the gateway is never in use without them."""
        files = [file for file in self.files.opened.values() if file.is_changed()]
        return sorted(files, key=lambda file: file is self.gateway.file)

    def record(self, token: str) -> None:
        """Note the connection down, before any file is written."""
        self.connection.token = token
        snapshots = self.connection.snapshots = dict(self.earlier.snapshots) if self.earlier else {}
        for file in self.changed():
            text, last = file.content.text, snapshots.pop(file.path, None)
            if last and last.after == _hash(text):
                snapshots[file.path] = Snapshot(before=last.before, after=_hash(file.text))
            elif last:  # The user has changed the file, so the old text is good only for its servers' wording.
                snapshots[file.path] = Snapshot(before=last.before, after="")
            elif not self.earlier and not self.old_entry:
                snapshots[file.path] = Snapshot(before=text if file.path.exists() else None, after=_hash(file.text))
        others = [each for each in self._adoption.connections if each is not self.earlier]
        self._adoption.connections = [*others, self.connection]
        self._adoption.save(self.config)


class Disconnecting:
    """The undoing of one connection. Making it reads and edits the files in memory, and writes nothing."""

    def __init__(self, client: KnownClient, config: Config, connection: Connection) -> None:
        self.files = files = ClientFiles(client)
        gateway = GatewayEntry(files[connection.path], (client.section, connection.name), lambda connector: None)
        entry = gateway.file.section(*gateway.place)
        self.token = token_of(entry) if _leads_to(entry, config) else ""
        self.undone: list[Edit] = []
        self.superseded: list[Edit] = []  # The user has added another server under each of these names.
        for edit in reversed(connection.edits):
            if _folder_remains(files, edit):
                if files.undo(edit):
                    self.undone.append(edit)
                elif edit.kind == "remove":
                    self.superseded.append(edit)
        setup = _read(client, files, connection.links, gateway.file)
        moves = [Move(link.server(files), link.connector) for link in connection.links]
        for move in moves:
            if move.server.file.get(*move.server.place) is not None:
                setup.carry_back(move, gateway)
        self.carried = [done for move in moves for edit in move.edits if (done := files.apply(edit))]
        if _leads_to(entry, config):
            gateway.file.remove(gateway.place)
        self.texts: dict[ClientFile, str | None] = {}  # None means that the file is deleted.
        for file in files.opened.values():
            snapshot = connection.snapshots.get(file.path)
            is_as_written = snapshot and snapshot.after == _hash(file.content.text)
            if snapshot and is_as_written and all(edit.path != file.path for edit in self.carried):
                self.texts[file] = snapshot.before
                continue
            returned = [edit.place for edit in self.undone if edit.kind == "remove" and edit.path == file.path]
            if snapshot and snapshot.before and returned:
                file.restore_wording(returned, snapshot.before)
            if file.is_changed():
                self.texts[file] = file.text
        if gateway.file in self.texts:  # It goes first, since the rules must outlast the gateway's entry.
            self.texts = {gateway.file: self.texts[gateway.file]} | self.texts


def connections_of(client: KnownClient, config: Config, adoption: Adoption, path: Path | None) -> list[Connection]:
    """Return a client's connections to this gateway, or those in one file. An entry needs no record to be found."""
    found = [each for each in adoption.connections if each.client == client.name and path in (None, each.path)]
    file = ClientFile(path or client.file, client)
    for name, entry in file.section(client.section).items():
        if _leads_to(entry, config) and all((each.path, each.name) != (file.path, name) for each in found):
            found.append(Connection(client=client.name, path=file.path, name=name))
    return found


@contextmanager
def writer(files: list[ClientFile]) -> Iterator[Callable[[ClientFile, str | None], None]]:
    """Give a function that writes or deletes one of these files. If any cannot be written, this fails at once."""
    with ExitStack() as stack:
        drafts = {file: stack.enter_context(file.content.draft()) for file in files}

        def write(file: ClientFile, text: str | None) -> None:
            file.content.replace(drafts[file], text or "")
            if text is None:
                file.path.unlink()

        yield write


def own_entry(gateway: GatewayEntry, config: Config) -> Json:
    """Return the entry that the client has for this gateway, and refuse one that leads elsewhere."""
    old: Json = gateway.file.section(gateway.place[0]).get(gateway.name, {})
    if old and not _leads_to(old, config):
        other = configuration_of(old)
        raise SwarmgateError(
            f"{gateway.file.path} has a server named {gateway.name} that leads "
            f"{f'to {other}' if other else 'elsewhere'}. Remove it, or give this one another name with --name."
        )
    return gateway.file.section(*gateway.place)


def _leads_to(entry: Json, config: Config) -> bool:
    other = configuration_of(entry)
    return other is not None and (not other.exists() or other.samefile(config.file))


def _read(client: KnownClient, files: ClientFiles, links: list[Link], file: ClientFile) -> Setup:
    setup = setup_of(client, files, [each for each in (file.project, *(link.project for link in links)) if each])
    if setup.errors:
        raise SwarmgateError(f"{setup.errors[0]} It may hold rules of {client.title}, so nothing was changed.")
    return setup


def _folder_remains(files: ClientFiles, edit: Edit) -> bool:
    """Say whether an edit's project still exists, so that undoing the edit does not make its folder again."""
    project = files[edit.path].project
    return project is None or project.is_dir()


def _lists_only(connector: ConnectorConfig, tools: list[str]) -> bool:
    shown = [name for name, rule in connector.tools.items() if "hidden" in rule.model_fields_set and not rule.hidden]
    return "*" in connector.tools and connector.tools["*"].hidden and set(shown) <= set(tools)


def _written(move: Move, rule: TokenRule) -> str:
    tool, folder = rule
    return move.listed(tool) + (f"@{folder}" if folder else "")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
