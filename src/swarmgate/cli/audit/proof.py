"""`swarmgate audit verify`, `export`, `checkpoint` and `key`: showing that the record is whole. They change nothing."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import config_of
from swarmgate.cli.audit.group import Connector, commands, snapshot
from swarmgate.cli.output import plain, remark, when
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from swarmgate.audit.lines import Line
    from swarmgate.audit.signing import Authority

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - is standard output.")]

_STDOUT = Path("-")


@commands.command()
def verify(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="An export. Without one, the stored records.")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The master public key, as `audit key` prints it.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier checkpoint or export, which shows a cut tail.")
    ] = None,
) -> None:
    """Check every record, and name the first bad one or the missing tail."""
    from swarmgate.audit import stored
    from swarmgate.audit.lines import read_lines
    from swarmgate.audit.verify import checkpoints_in, public_key, verify_export, verify_stored

    master = public_key(_authority(or_else=", or give --key").public_key if key is None else key)
    earlier = checkpoints_in(read_lines(checkpoint), master, str(checkpoint)) if checkpoint else []
    if file:
        verified = verify_export(read_lines(file), master, earlier)
    else:
        with snapshot(context) as connection:
            verified = verify_stored(stored.keys(connection), stored.records(connection, bodies=True), master, earlier)
    counts = {chain: head.seq for chain, head in sorted(verified.heads.items())}
    each = ", ".join(f"{chain} {count:,}" for chain, count in counts.items()) or "none"
    print(plain(f"Verified {sum(counts.values()):,} record{'s' * (sum(counts.values()) != 1)}. By chain: {each}."))
    if verified.only:
        print(plain(f"This export holds only the chain {verified.only}; no other was checked."))
    if earlier:
        print(f"Nothing is missing up to the checkpoint of {when(max(each.time for each in earlier))}.")
    else:
        remark("Records cut from the end of the database show only against an earlier checkpoint: --checkpoint FILE")


@commands.command()
def export(context: typer.Context, output: Output, connector: Connector = None) -> None:
    """Write the records as JSON Lines, which anyone can check with the public key. Names and bodies stay behind."""
    from swarmgate.audit.export import export

    with snapshot(context) as connection:
        _write(context, output, export(connection, _authority(connection), time.time(), connector))


@commands.command()
def checkpoint(context: typer.Context, output: Output = _STDOUT) -> None:
    """Write a signed statement of where every chain ends. Keep it where the gateway's host cannot change it."""
    from swarmgate.audit import stored
    from swarmgate.audit.export import checkpoint

    with snapshot(context) as connection:
        _write(context, output, checkpoint(_authority(connection), time.time(), stored.heads(connection)))


@commands.command()
def key() -> None:
    """Print the master public key, in base64. It is all that is needed to verify an export."""
    print(_authority().public_key)


def _authority(records: "Connection | None" = None, or_else: str = "") -> "Authority":
    from swarmgate.audit.signing import Authority
    from swarmgate.auth.master_key import VARIABLE, MasterKey, key_file

    if not os.environ.get(VARIABLE) and not os.path.exists(key_file()):  # a new one would have signed nothing
        raise SwarmgateError(f"There is no master key in {key_file()}. Set {VARIABLE} to the gateway's{or_else}.")
    master = MasterKey.load()
    if records is not None:
        master.claim(records)
    return Authority(master.derive("audit"))


def _write(context: typer.Context, path: Path, lines: Iterable["Line"]) -> None:
    """A file is replaced only by a whole one."""
    from swarmgate.config.atomic_file import draft_of, writing
    from swarmgate.protocol.jsonrpc import encode

    texts = (encode(line) + b"\n" for line in lines)
    if path == _STDOUT:
        sys.stdout.buffer.writelines(texts)
        return
    config = config_of(context)
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as stream:
                stream.writelines(texts)
            return
    target = path.resolve()
    if target.parent == config.path(config.data_dir).resolve() or target == Path(config.file).resolve():
        raise SwarmgateError(f"Write to a file of its own, outside the data folder, and not to {path}.")
    with draft_of(path) as draft:
        draft.put_in_place(texts)
    remark(f"Wrote {path}.")
