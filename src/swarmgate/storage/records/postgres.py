"""All that is particular to PostgreSQL. Only a fleet imports it, since its driver is an extra.

Writes run one at a time across the fleet, as they do in SQLite, because each first takes one lock. The server ends
the transaction of a holder that goes silent in half the time that the others wait for it.
"""

import math
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, event

from swarmgate.errors import SwarmgateError
from swarmgate.storage.records.options import LONG, WRITES

_LOCK = int.from_bytes(b"swarmgat")  # advisory locks are named by a number, within one database
_LONG_WAIT = 3600.0  # seconds
_GRACE = 1.0  # seconds, so that the server's own account of a lock that timed out arrives first


class _Connection(psycopg.Connection[Any]):
    """The kernel of a frozen server still acknowledges packets, so no TCP timeout would notice it."""

    patience: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError("it gave no answer within limits.database_timeout") from None


def engine_for(url: str, timeout: float) -> Engine:
    defaults = {"application_name": "swarmgate", "connect_timeout": math.ceil(timeout)}
    settings: dict[str, Any] = defaults | _settings_in(url) | {"client_encoding": "utf8"}

    def connect() -> _Connection:
        # This cursor sends a statement as one message. Between the parts of one, the server would wait for ever.
        connection = _Connection.connect(cursor_factory=psycopg.ClientCursor, **settings)
        connection.patience = timeout + _GRACE
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise psycopg.OperationalError(f"its encoding is {encoding}; create it with ENCODING 'UTF8'")
        return connection

    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        wait = _LONG_WAIT if options.get(LONG) else timeout
        driver: Any = connection.connection.driver_connection
        driver.patience = wait + _GRACE
        connection.exec_driver_sql(_writing(wait, timeout) if options.get(WRITES) else _reading(wait))

    def put_back(driver: _Connection | None, _: object) -> None:
        if driver:  # its next use begins with a ping, which must not wait as a long transaction may
            driver.patience = timeout + _GRACE

    engine = create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, hide_parameters=True)
    event.listen(engine, "begin", begin)
    event.listen(engine, "checkin", put_back)
    return engine


def _settings_in(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error):  # its message may quote the password
        return conninfo_to_dict(url)
    raise SwarmgateError("The setting database has an option that PostgreSQL does not know, or a % that is not %25.")


def _set(name: str, seconds: float) -> str:
    return f"SET LOCAL {name} = {math.ceil(seconds * 1000)};"


def _reading(wait: float) -> str:
    idle = _set("idle_in_transaction_session_timeout", wait)
    return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {idle}"


def _writing(wait: float, timeout: float) -> str:
    return (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"  # so that it sees what was committed while it waited
        "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
        f"{_set('idle_in_transaction_session_timeout', timeout / 2)}"
        f"{_set('lock_timeout', wait)} SELECT pg_advisory_xact_lock({_LOCK}); {_set('lock_timeout', timeout)}"
    )
