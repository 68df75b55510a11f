"""A search ignores letter case, whatever the database's locale."""

import pytest
import trio

from waybill_storage.db.database import Arguments
from waybill_storage.messages import search

SUBJECTS = ["ÜBER uns", "über (50%)", "uber", "ПРИВЕТ мир", "ΟΔΟΣ", "ŞİŞLİ", "GRÖẞE ^[a]"]
SEARCHES = {
    "über": [0, 1],
    "ÜBER": [0, 1],
    "üB": [0, 1],
    "Über (50%": [1],
    "ü_er": [],
    "uber": [2],
    "привет МИР": [3],
    "οδος": [4],
    "şişli": [5],
    "größe ^[A]": [6],
}


class Queries:
    def __init__(self, database):
        self._database = database

    async def fetch(self, sql, *arguments):
        return self._database.query(sql, *arguments)


@pytest.fixture(params=["locale 'C'", "default"])
def database(request, database):
    if request.param != "default":
        cluster = type(database)(database.directory, "postgres")
        cluster.query(f"drop database {database.name}")
        cluster.query(f"create database {database.name} template template0 {request.param}")
    return database


def test_any_case_is_found_among_new_rows_and_through_the_index(start_node, new_sender, database):
    sender = new_sender(start_node(), test=True)
    for subject in SUBJECTS:
        sender.send("a@example.org", subject=subject)

    def check():
        for phrase, expected in SEARCHES.items():
            page = sender.request("GET", "/v1/messages", params={"search": phrase}).json()
            found = sorted(SUBJECTS.index(row["subject"]) for row in page["data"])
            assert found == expected, phrase

    check()
    # Newer rows push the messages out of the range that a search reads without its index.
    database.query(
        f"""
        insert into messages
        select (jsonb_populate_record(m, jsonb_build_object(
            'id', 'ffffffff-0000-7000-8000-' || lpad(n::text, 12, '0'), 'subject', 'Order ' || n
        ))).*
        from messages m, generate_series(0, {search.RECENT}) n where subject = 'uber'
        """,
        triggers=False,
    )
    check()

    bind = Arguments()
    test = trio.run(search._index_test, Queries(database), "über", bind)
    indexed = "searchable(recipient || ' ' || coalesce(subject, ''))"
    database.query("vacuum analyze messages")
    explain = f"explain (analyze, format json) select from messages where {indexed} {test}"
    (scan,) = database.value(explain, *bind)[0]["Plan"]["Plans"]
    assert scan["Index Name"] == "messages_by_text" and scan["Actual Rows"] <= 3
