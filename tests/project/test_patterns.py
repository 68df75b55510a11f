import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5 those match wrongly (CPython's gh-106052), and Debian 12 has 3.11.2."""
    sources = [
        file for layer in ("api", "engine", "storage") for file in (ROOT / layer).rglob("*.py")
    ]
    assert sources
    assert [file.name for file in sources if re.search(r"\)[*+?]\+", file.read_text())] == []
