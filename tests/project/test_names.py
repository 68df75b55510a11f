"""One name means one thing, so that a search for a class finds only that class."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for layer in ("api", "engine", "storage"):
        for file in (ROOT / layer).glob("waybill_*/**/*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name.lstrip("_")].append(f"{file.relative_to(ROOT)}:{node.lineno}")

    assert places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
