import inspect
import os

import pytest
from helpers import column

import omnitable as ot
from omnitable import ops
from omnitable.recipes.settings import literals_in

BODY = """The ferry leaves the harbour at seven, and most passengers have coffee on deck.[1]
By noon it has passed two islands that belong to the province. Nobody lives there in winter.
Tickets can be bought with cash or by card from a small office near the gate.
Cyclists board first, followed by cars, while lorries wait until the very end."""
PAGE = f"Menu\n{BODY}\nRead our Privacy Policy here."


@pytest.fixture
def web(ws, jsonl):
    texts = [PAGE, None, "", " \n ", "Too short.", "日本語の文章です。" * 30]
    ws.table("web").ingest(jsonl([{"n": n, "text": text} for n, text in enumerate(texts)]))
    return ws.table("web")


def test_every_row_gets_a_verdict_and_a_reason(ws, web):
    web.register(recipe="web")
    assert not any(web.backfill().failed.values())
    assert column(ws, "SELECT keep FROM web") == column(ws, "SELECT rules_ok FROM web") == [True] + [False] * 5
    reasons = column(ws, "SELECT drop_reason FROM web")
    assert reasons[:5] == [None, "no_text", "no_text", "no_text", "gopher_repetition:top_2gram"]
    assert column(ws, "SELECT clean_text FROM web")[:3] == [BODY.replace("[1]", ""), None, ""]


def test_a_new_threshold_reads_no_text_and_loads_no_compiler(ws, web, cli):
    web.register(recipe="web")
    web.backfill()
    trace = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = cli.start("register", "web", "--recipe", "web", "--set", "min_words=500", env=trace).communicate()[1]
    plan = web.backfill(dry_run=True)
    assert "keep" in plan.computed
    assert not {"text", "clean_text"} & set(plan.reads)
    imports += cli.start("backfill", "web", "rules_ok", env=trace).communicate()[1]
    assert "pyarrow" in imports
    assert " numba" not in imports
    web.backfill()
    assert column(ws, "SELECT drop_reason FROM web")[0] == "gopher_quality:too_few_words"


@pytest.mark.parametrize("settings", [[], ["--set", "max_words=none", "--set", "terminal_punctuation=True"]])
def test_the_printed_recipe_is_the_recipe(web, cli, tmp_path, settings):
    cli("register", "web", "--recipe", "web", *settings)
    (tmp_path / "mine.py").write_text(cli("recipe", "web", *settings).out)
    assert {feature.outcome for feature in web.register(tmp_path / "mine.py").features} == {"unchanged"}


def test_settings_mean_the_same_as_text_and_as_values():
    as_text = {"min_words": "20.0", "max_hashes": "None", "drop_lorem_ipsum": "false"}
    values = {"min_words": 20, "max_hashes": None, "drop_lorem_ipsum": False}
    assert ot.recipe("web", as_text) == ot.recipe("web", values) != ot.recipe("web")


def test_the_recipe_offers_every_setting_at_its_default():
    offered = [(name, node.value) for name, node in literals_in(ot.recipe("web"))]
    defaults = [
        (name, parameter.default)
        for operator in (ops.gopher_repetition, ops.gopher_quality, ops.c4, ops.fineweb)
        for name, parameter in inspect.signature(operator).parameters.items()
        if name not in ("column", "name", "where", "language")
    ]
    first = [("text", "text"), ("html", "html"), ("languages", "all"), ("extractor", "trafilatura")]
    assert offered == [*first, *defaults, ("threshold", 0.75)]
    assert len(dict(offered)) == len(offered)


@pytest.mark.parametrize(
    "setting, message",
    [
        ("min_word=3", "Did you mean 'min_words'?"),
        ("min_words=1 OR true", "is a number"),
        ("max_hashes=nan", "is a number"),
        ("drop_lorem_ipsum=2", "true or false"),
    ],
)
def test_a_bad_setting_is_refused(web, cli, setting, message):
    assert message in cli("register", "web", "--recipe", "web", "--set", setting, status=2).err


def test_an_unknown_recipe_is_refused(cli):
    assert "Did you mean 'web'?" in cli("recipe", "webs", status=1).err


def test_the_text_column_can_have_any_name(ws, jsonl):
    name = "bödy\"); import os # '"
    table = ws.table("t")
    table.ingest(jsonl([{name: PAGE}]))
    with pytest.raises(ot.OmniTableError, match="--set text=COLUMN"):
        table.register(recipe="web")
    table.register(recipe="web", settings={"text": name})
    table.backfill()
    assert column(ws, "SELECT keep FROM t") == [True]
