"""Text columns that take any string."""

import sqlalchemy


class AnyText(sqlalchemy.TypeDecorator[str]):
    """PostgreSQL cannot store NUL, and neither database a lone surrogate, so these are spelled out as in JSON."""

    impl = sqlalchemy.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sqlalchemy.Dialect) -> str | None:
        if not isinstance(value, str):
            return value
        return value.encode(errors="backslashreplace").decode().replace("\0", r"\u0000")
