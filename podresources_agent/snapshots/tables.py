"""The history in a snapshot: pages of its tables' rows as JSON, and the database that they are put back into."""

import json
import sqlite3
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import closing
from functools import cache

from podresources_agent.history import rows
from podresources_agent.history.database import complete_schema
from podresources_agent.history.export import Page


def page_name(number: int) -> str:
    return f"history/{number}.json"


def encode_page(page: Page) -> bytes:
    def blob(value: bytes) -> object:
        return {"base64": b64encode(value).decode()}

    return json.dumps({**page._asdict(), "columns": _columns(page.table)}, separators=(",", ":"), default=blob).encode()


def decode_page(data: bytes) -> Page:
    """Tables and columns that a later release has added are left out."""
    page = json.loads(data, object_hook=lambda each: b64decode(each["base64"]) if "base64" in each else each)
    if (table := page["table"]) not in rows.TABLES:
        return Page(table, [])
    places = [page["columns"].index(name) for name in _columns(table)]
    return Page(table, [[row[place] for place in places] for row in page["rows"]])


@cache
def _columns(table: str) -> list[str]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE {table} {rows.TABLES[table]}")
        return [name for name, *_ in db.execute(f"SELECT * FROM {table}").description]


def fill(connection: sqlite3.Connection, pages: Iterable[Page]) -> None:
    """The database must be empty. Its indexes are made last, which is quicker than keeping them up."""
    with connection:
        connection.execute("BEGIN")
        for name, columns in rows.TABLES.items():
            connection.execute(f"CREATE TABLE {name} {columns}")
        for table, values in pages:
            if values:
                connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)
        complete_schema(connection)
