"""The history in a snapshot: pages of its tables' rows as JSON, and the database that they are put back into."""

import json
import sqlite3
from base64 import b64decode, b64encode
from collections.abc import Iterable

from podresources_agent.history import rows
from podresources_agent.history.database import complete_schema
from podresources_agent.history.export import Page


def page_name(number: int) -> str:
    return f"history/{number}.json"


def encode_page(page: Page) -> bytes:
    def blob(value: bytes) -> object:
        return {"base64": b64encode(value).decode()}

    return json.dumps(page, separators=(",", ":"), default=blob).encode()


def decode_page(data: bytes) -> Page:
    return Page(*json.loads(data, object_hook=lambda blob: b64decode(blob["base64"])))


def fill(connection: sqlite3.Connection, pages: Iterable[Page]) -> None:
    """The database must be empty. Its indexes are made last, which is quicker than keeping them up."""
    with connection:
        connection.execute("BEGIN")
        for name, columns in rows.TABLES.items():
            connection.execute(f"CREATE TABLE {name} {columns}")
        for table, values in pages:
            if values and table in rows.TABLES:
                connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)
        complete_schema(connection)
