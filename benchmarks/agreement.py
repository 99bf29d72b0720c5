"""How often the web recipe's verdicts are datatrove's, on the real documents.

A hash of the text splits the documents in two. Look only at the tuning half when changing the rules.
"""

import hashlib
import json
from pathlib import Path

from benchmarks.harness import SCRIPTS, Context, print_table
from benchmarks.harness.cache import made_once
from benchmarks.harness.documents import data_files, is_english, texts_of
from benchmarks.harness.peers import REQUIREMENTS

SCRIPT = "agreement_datatrove.py"
COLUMNS = ["rules_ok", "gopher_repetition_ok", "gopher_quality_ok", "c4_ok", "fineweb_ok", "clean_text"]
# datatrove leaves the text of a document that C4 drops as it was, so these have nothing to be compared with.
AFTER_C4 = {"fineweb_ok", "clean_text"}


def run(context: Context) -> None:
    files = {path.name: [text for text in texts_of(path) if text] for path in data_files(context.documents)}
    texts = list(dict.fromkeys(text for group in files.values() for text in group))
    source = context.scratch / "texts.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    pairs = dict(zip(texts, zip(ours(context, source), theirs(context, source), strict=True), strict=True))

    held_out = set(filter(is_held_out, texts))
    english = set(filter(is_english, texts))
    groups = {"tuning: English": english - held_out, "held out: English": english & held_out, "held out: all": held_out}
    groups |= {f"held out: {name}": held_out.intersection(group) for name, group in files.items() if group}
    rows = []
    for name, group in groups.items():
        chosen = [pairs[text] for text in group]
        kept = sum(peer["rules_ok"] for _, peer in chosen)
        rows.append([name, len(chosen), kept, *(agreement(chosen, column) for column in COLUMNS)])
    print_table("Agreement with datatrove", ["documents", "count", "it keeps", *COLUMNS], rows)


def is_held_out(text: str) -> bool:
    return hashlib.sha256(text.encode()).digest()[0] % 2 == 1


def agreement(pairs: list[tuple[dict, dict]], column: str) -> str:
    same = [own[column] == peer[column] for own, peer in pairs if peer["c4_ok"] or column not in AFTER_C4]
    return f"{sum(same) / len(same):.2%}" if same else ""


def ours(context: Context, source: Path) -> list[dict]:
    workspace = context.fresh("workspace")
    context.omnitable(workspace, "ingest", "web", source)
    context.omnitable(workspace, "register", "web", "--recipe", "web")
    context.omnitable(workspace, "backfill", "web")
    return parsed(context.omnitable(workspace, "sql", f"SELECT {', '.join(COLUMNS)} FROM web", "--json").output)


def theirs(context: Context, source: Path) -> list[dict]:
    """Kept between runs, because datatrove is slow."""
    inputs = b"".join(path.read_bytes() for path in (source, SCRIPTS / SCRIPT, REQUIREMENTS / "datatrove.txt"))

    def judge(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        context.peer("datatrove", SCRIPT, source, folder / "verdicts.jsonl")

    folder = made_once(context.work / "verdicts" / hashlib.sha256(inputs).hexdigest()[:8], judge)
    return parsed((folder / "verdicts.jsonl").read_text())


def parsed(lines: str) -> list[dict]:
    return [json.loads(line) for line in lines.split("\n") if line]
