"""A diamond of five features over three batches, with calls counted inside the functions."""

import shutil

import pytest
from helpers import column

import omnitable as ot

FEATURES = '''
import re
from pathlib import Path

import omnitable as ot
import local_tools
from helpers import count
from local_tools import shifted

OFFSET = 1
DIGIT = re.compile("[0-4]")
WORDS = Path(__file__).parent / "words.txt"
UNRELATED = 1


def doubled(n):
    return 2 * n


def adder(step):
    def add(n):
        return n + step

    return add


bump = adder(3)


@ot.feature
def top(n: int, scale: int = 1) -> int:
    """The top."""
    count("top", n)
    return n * scale + 0


@ot.feature(timeout=10)
def left(top: int) -> int:
    count("left", top)
    return doubled(top) + OFFSET + shifted(top)  # A comment.


@ot.feature(files=[WORDS])
class right:
    def __init__(self):
        self.words = WORDS.read_text().split()

    def __call__(self, top: int) -> int:
        count("right", top)
        return bump(top) + len(DIGIT.findall(str(top))) + len(self.words) + local_tools.BASE


middle = ot.sql_feature("middle", "left_ + right_")


@ot.feature(where="middle > 0")
def bottom(middle: int) -> int:
    count("bottom", middle)
    return -middle
'''.replace("def left(", "def left_(").replace("class right:", "class right_:")

TOOLS = """
BASE = 100
UNUSED = 1


def shifted(n):
    return n + 10


def never_called():
    return 1
"""

ALL = {"top", "left_", "right_", "middle", "bottom"}
LEFT, RIGHT = {"left_", "middle", "bottom"}, {"right_", "middle", "bottom"}


@pytest.fixture
def diamond(numbers, code, calls):
    table = numbers(range(3), range(3, 6), range(6, 9))
    code("one two", "words.txt")
    code(TOOLS, "local_tools.py")
    table.register(code(FEATURES))
    table.backfill()
    assert calls.counts() == {"top": 9, "left": 9, "right": 9, "bottom": 9}
    return table


def edit(tmp_path, file, old, new):
    path = tmp_path / "code" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return tmp_path / "code" / "features.py"


@pytest.mark.parametrize(
    ("file", "old", "new", "affected", "first_value"),
    [
        ("features.py", "scale + 0", "scale + 1", ALL, -121),
        ("features.py", "scale: int = 1", "scale: int = 2", ALL, -117),
        ("features.py", "return 2 * n", "return 2 + n", LEFT, -119),
        ("features.py", "OFFSET = 1", "OFFSET = 2", LEFT, -118),
        ("features.py", "[0-4]", "[5-9]", RIGHT, -116),
        ("features.py", "adder(3)", "adder(4)", RIGHT, -118),
        ("features.py", "left_ + right_", "left_ * right_", {"middle", "bottom"}, -1166),
        ("features.py", "middle > 0", "middle > 1", {"bottom"}, -117),
        ("local_tools.py", "n + 10", "n + 11", LEFT, -118),
        ("local_tools.py", "BASE = 100", "BASE = 101", RIGHT, -118),
        ("words.txt", "two", "t o", RIGHT, -118),
    ],
)
def test_an_edit_recomputes_exactly_what_it_affects_and_undoing_it_is_free(
    ws, diamond, calls, tmp_path, file, old, new, affected, first_value
):
    before = column(ws, "SELECT bottom FROM t")
    assert set(diamond.register(edit(tmp_path, file, old, new)).stale) == affected
    with pytest.raises(ot.OmniTableError, match="'bottom' is stale"):
        ws.sql("SELECT bottom FROM t")
    assert diamond.backfill().computed == dict.fromkeys(affected, 9)
    assert calls.counts() == {name.rstrip("_"): 9 for name in affected - {"middle"}}
    assert column(ws, "SELECT bottom FROM t")[0] == first_value
    assert column(ws, 'SELECT "bottom@1" FROM t') == before

    assert diamond.register(edit(tmp_path, file, new, old)).stale == []
    assert diamond.backfill().computed == calls.counts() == {}
    assert column(ws, "SELECT bottom FROM t") == before


def test_harmless_edits_recompute_nothing(diamond, calls, tmp_path):
    for file, old, new in [
        ("features.py", "# A comment.", "# Another."),
        ("features.py", '"""The top."""', '"""The very top,\n    on two lines."""'),
        ("features.py", "return 2 * n", "return (\n        2*n\n    )"),
        ("features.py", "UNRELATED = 1", "UNRELATED = 2\n\n\ndef extra():\n    pass"),
        ("features.py", "timeout=10", "timeout=20, memory='1GB'"),
        ("features.py", "def doubled(n):", "def doubled(n: int) -> int:"),
        ("features.py", "left_ + right_", "(LEFT_+right_) /* the sum */"),
        ("local_tools.py", "UNUSED = 1", "UNUSED = 2"),
        ("local_tools.py", "return 1", "return 2"),
    ]:
        report = diamond.register(edit(tmp_path, file, old, new))
        assert {feature.outcome for feature in report.features} == {"unchanged"}, new
    moved = shutil.move(tmp_path / "code", tmp_path / "elsewhere")
    report = diamond.register((moved / "features.py").rename(moved / "renamed.py"))
    assert {feature.outcome for feature in report.features} == {"unchanged"}
    assert diamond.backfill().computed == calls.counts() == {}


def test_the_stored_source_runs_after_the_files_are_gone(ws, diamond, numbers, calls, tmp_path):
    shutil.rmtree(tmp_path / "code")
    numbers(range(10, 12))
    assert diamond.backfill().computed == dict.fromkeys(ALL, 2)
    assert calls.take()["top"] == ["10", "11"]
    assert column(ws, "SELECT bottom FROM t WHERE n = 10") == [-(41 + 13 + 2 + 2 + 100)]


def test_register_says_what_is_stale_and_how_long_it_will_take(diamond, cli, tmp_path):
    out = cli("register", "t", edit(tmp_path, "features.py", "OFFSET = 1", "OFFSET = 2")).out
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines() if line}
    assert lines["top"] == "1 unchanged ready top"
    assert lines["left_"] == "2 changed 9 rows stale left_"
    assert lines["bottom"] == "2 input changed 9 rows stale bottom"
    assert "estimated time: under a second" in out
