"""Everything specific to PostgreSQL. Only a fleet imports this, since the driver is an optional extra.

Writes run one at a time across the fleet, as they do in SQLite, because each first takes the same lock. If the lock's
holder goes silent, the server ends its transaction in half the time that the others will wait.
"""

import math
import re
from contextlib import suppress
from time import monotonic
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, event

from swarmgate.config.fleet import mistake_in_database_files
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records.options import LONG, WRITES
from swarmgate.storage.records.tables import REVISION

_LOCK = int.from_bytes(b"swarmgat")  # An advisory lock is named by a number, within one database.
_LONG_WAIT_SECONDS = 3600.0
_GRACE = 1.0  # These extra seconds let the server's own lock timeout error arrive first.


class _Connection(psycopg.Connection[Any]):
    """A connection that times out waiting for a reply.

    The kernel of a frozen server still acknowledges packets, so no TCP timeout would notice it.
    """

    reply_timeout: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        timeout, began = timeout or self.reply_timeout, monotonic()
        try:
            return super().wait(gen, interval, timeout)
        except psycopg.OperationalError:
            if timeout is None or monotonic() - began < timeout:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError("it gave no answer within limits.database_timeout") from None


def engine_for(url: str, timeout: float) -> Engine:
    defaults = {"application_name": "swarmgate", "connect_timeout": math.ceil(timeout)}
    settings: dict[str, Any] = defaults | _settings_in(url) | {"client_encoding": "utf8"}
    settings["application_name"] += f" {REVISION}"  # A later release looks for this in `older_clients`.

    def connect() -> _Connection:
        try:
            # This cursor sends a statement as one message. Between the parts of one, the server would wait for ever.
            connection = _Connection.connect(cursor_factory=psycopg.ClientCursor, **settings)
        except psycopg.OperationalError as error:
            if mistake := mistake_in_database_files(settings, str(error)):
                raise psycopg.OperationalError(mistake) from None
            raise
        connection.reply_timeout = timeout + _GRACE
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise psycopg.OperationalError(f"its encoding is {encoding}; create it with ENCODING 'UTF8'")
        return connection

    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        wait = _LONG_WAIT_SECONDS if options.get(LONG) else timeout
        driver: Any = connection.connection.driver_connection
        driver.reply_timeout = wait + _GRACE
        connection.exec_driver_sql(_begin_write_sql(wait, timeout) if options.get(WRITES) else _begin_read_sql(wait))

    def on_checkin(driver: _Connection | None, _: object) -> None:
        if driver:  # Its next use begins with a ping, which must not get a long transaction's timeout.
            driver.reply_timeout = timeout + _GRACE

    engine = create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, hide_parameters=True)
    event.listen(engine, "begin", begin)
    event.listen(engine, "checkin", on_checkin)
    return engine


def older_clients(connection: Connection) -> list[tuple[int, str]]:
    """Return the server's process id and the client's address for each connection that an older release has open.

    A release adds its schema's revision to the application name, except 0.1.0, which adds nothing.
    """
    own = connection.exec_driver_sql("SHOW application_name").scalar_one()
    ours = re.compile(re.escape(own.removesuffix(f" {REVISION}")) + r"(?: (\d{4}))?")
    rows = connection.exec_driver_sql(
        "SELECT pid, coalesce(application_name, ''), coalesce(host(client_addr), 'an unknown address') "
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() ORDER BY pid"
    )
    return [
        (pid, address) for pid, name, address in rows if (match := ours.fullmatch(name)) and (match[1] or "") < REVISION
    ]


def _settings_in(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error):  # The driver's message may quote the password.
        return conninfo_to_dict(url)
    raise SwarmgateError("The setting database has an option that PostgreSQL does not know, or a % that is not %25.")


def _set(name: str, seconds: float) -> str:
    return f"SET LOCAL {name} = {math.ceil(seconds * 1000)};"


def _begin_read_sql(wait: float) -> str:
    idle = _set("idle_in_transaction_session_timeout", wait)
    return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {idle}"


def _begin_write_sql(wait: float, timeout: float) -> str:
    return (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"  # A writer must see what was committed while it waited.
        "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
        f"{_set('idle_in_transaction_session_timeout', timeout / 2)}"
        f"{_set('lock_timeout', wait)} SELECT pg_advisory_xact_lock({_LOCK}); {_set('lock_timeout', timeout)}"
    )
