"""Dedup signatures against rensa, planted pairs, five million documents, and crowds of like pages."""

import itertools
import json
import random
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median

import click

from benchmarks.harness import MB, SCRIPTS, Context, Run, print_ratios, print_table
from benchmarks.harness.cache import made_once
from benchmarks.harness.documents import data_files, texts_of

HAN = re.compile("[\u4e00-\u9fff]")
KANA = re.compile("[\u3040-\u30ff]")
#: Pairs are planted just inside each of these bounds on their Jaccard similarity, where they are hardest.
SIMILARITIES = [(0.9, 0.92), (0.85, 0.87), (0.8, 0.82), (0.75, 0.77), (0.7, 0.72), (0.6, 0.62), (0.48, 0.5)]
DOCUMENT_CHARS = 1000
OPERATORS = {"near": "duplicate_of", "exact": "exact_duplicate_of", "lines": "repeated_lines_text"}


def run(context: Context) -> None:
    for part in (signatures, planted, operators, millions, crowds):
        if context.wants(part.__name__):
            part(context)


def signatures(context: Context) -> None:
    for language, unit in (("English", "words"), ("Chinese", "characters")):
        real = context.english if language == "English" else chinese_texts(context)
        copies = max(1, round(30 * MB * context.scale / len("".join(real).encode())))
        path = context.fresh("texts.json")
        path.write_text(json.dumps(real * copies))
        ours, theirs = [], []
        for _ in range(context.repeats):
            ours.append(context.script("dedup_signatures.py", "omnitable", path).json())
            theirs.append(context.peer("rensa", "dedup_signatures.py", "rensa", path, unit).json())
        seconds = {
            "OmniTable": median(result["seconds"] for result in ours),
            "rensa fed from Python": median(result["seconds"] for result in theirs),
            "rensa, given its shingles": median(result["inside"] for result in theirs),
        }
        print_ratios(f"Signatures of real {language} text in memory", seconds, copies * len("".join(real).encode()))


def planted(context: Context) -> None:
    """Each pair is a text of its own and an edited copy. Its similarity is counted here, with plain sets."""
    chance, pairs, rows = random.Random(0), max(10, round(2000 * context.scale)), []
    for language, separator, originals in (("English", " ", english_words), ("Chinese", "", chinese_characters)):
        source, records = originals(context, chance), []
        for low, high in SIMILARITIES:
            edited = ((words, edit(words, low, high, chance)) for words in source)
            for pair in itertools.islice((pair for pair in edited if pair[1]), pairs):
                records += [{"low": low, "copy": bool(n), "text": separator.join(pair[n])} for n in (0, 1)]
        workspace = load(context, context.fresh("ws"), map(as_line, records))
        context.omnitable(workspace, "backfill", "web", "duplicate_of")
        query = """SELECT low, count(duplicate_of) FILTER (copy) AS copies, count(duplicate_of) - copies AS originals,
                   avg(duplicate_of_similarity) FILTER (copy) AS estimate FROM web GROUP BY low ORDER BY low DESC"""
        counts = map(json.loads, context.omnitable(workspace, "sql", query, "--json").output.splitlines())
        for (low, high), row in zip(SIMILARITIES, counts, strict=True):
            share = f"{row['copies'] / pairs:.2%}"
            rows.append([language, f"{low} to {high}", pairs, share, row["estimate"] or "", row["originals"]])
    header = ["language", "Jaccard", "pairs", "copies flagged", "mean estimate", "originals flagged"]
    print_table("Planted near-duplicates", header, rows)


def operators(context: Context) -> None:
    corpus, loaded = context.corpus(500 * MB), context.fresh("loaded")
    context.omnitable(loaded, "ingest", "web", corpus.folder)
    context.omnitable(loaded, "register", "web", SCRIPTS / "dedup_features.py")
    rows = []
    for name, column in OPERATORS.items():
        run = backfill(context, loaded, column)
        rows.append([name, run.seconds, corpus.size / MB / run.seconds, run.tree_memory / MB])
    print_table(f"Whole backfills of {corpus.size / MB:,.0f} MB", ["operator", "seconds", "MB/s", "peak MB"], rows)


def millions(context: Context) -> None:
    count = round(5_000_000 * context.scale)
    made = made_once(context.work / "dedup" / f"{count}", lambda folder: load_grown(context, folder, count))
    workspace = context.fresh("ws", copy_of=made)
    context.omnitable(workspace, "register", "web", SCRIPTS / "dedup_features.py")
    runs = {f"{count:,} documents": context.omnitable(workspace, "backfill", "web", "duplicate_of")}
    query = "SELECT count(*) AS n, count(duplicate_of) AS flagged FROM web"
    found = context.omnitable(workspace, "sql", query, "--json").json()
    more = []
    for seed in range(context.repeats):
        ingest(context, workspace, itertools.islice(grown_lines(context, 1 + seed), count // 100))
        more.append(context.omnitable(workspace, "backfill", "web", "duplicate_of"))
    runs["1% more"] = Run.median(more)
    tiny = load(context, context.fresh("tiny"), itertools.islice(grown_lines(context, 0), 100))
    runs["a table of 100 documents"] = backfill(context, tiny, "duplicate_of")
    print_runs(f"Near-duplicates: {found['flagged']:,} of {found['n']:,} documents are flagged", runs)


def crowds(context: Context) -> None:
    count, chance = round(1_000_000 * context.scale), random.Random(0)

    def words(number: int) -> str:
        return chance.randbytes(3 * number).hex(" ", 3)

    page, template = words(64), words(44)
    kinds: dict[str, Callable[[], str]] = {
        "distinct pages": lambda: words(64),
        "copies of one page": lambda: page,
        "pages from one template (Jaccard 0.5)": lambda: f"{template} {words(20)}",
    }
    runs = {}
    for name, text in kinds.items():
        workspace = load(context, context.fresh("loaded"), (as_line({"n": n, "text": text()}) for n in range(count)))
        run = context.omnitable(workspace, "backfill", "web", "duplicate_of")
        flagged = context.omnitable(workspace, "sql", "SELECT count(duplicate_of) AS n FROM web", "--json").json()["n"]
        runs[f"{name}: {flagged:,} flagged"] = run
    print_runs(f"Near-duplicates among {count:,} pages of 64 words", runs)


# Inputs


def chinese_texts(context: Context) -> list[str]:
    every = (text for path in data_files(context.documents) for text in texts_of(path))
    texts = [text for text in every if len(HAN.findall(text)) > max(200, len(text) / 2) and not KANA.search(text)]
    if not texts:
        raise click.UsageError(f"{context.documents} holds no Chinese text in JSON Lines or Parquet files.")
    return texts


def english_words(context: Context, chance: random.Random) -> Iterator[list[str]]:
    from benchmarks.harness.grow import Grower

    for line in Grower(context.english).lines(0):
        if len(words := json.loads(line)["text"].split()[: chance.randint(50, 1000)]) >= 50:
            yield words


def chinese_characters(context: Context, chance: random.Random) -> Iterator[list[str]]:
    """Real texts, each with its characters moved along by an amount of its own."""
    for step, text in enumerate(itertools.cycle(chinese_texts(context))):
        size = chance.randint(100, 1500)
        yield [chr(0x4E00 + (ord(c) + step) % 0x5200) if HAN.match(c) else c for c in text[:size] if not c.isspace()]


def edit(words: list[str], low: float, high: float, chance: random.Random) -> list[str] | None:
    """A copy with words replaced, dropped and added, or None if its similarity skips over the bounds."""

    def shingles(words: list[str]) -> set[tuple[str, ...]]:
        return set(zip(*(words[at:] for at in range(5)), strict=False))

    original, copy, similarity = shingles(words), list(words), 1.0
    while similarity > high:
        for _ in range(max(1, int((similarity - high) * len(original) / 12))):
            at = chance.randrange(len(copy))
            copy[at : at + chance.randint(0, 2)] = chance.choices(words, k=chance.randint(0, 2))
        changed = shingles(copy)
        similarity = len(original & changed) / len(original | changed)
    return copy if similarity >= low else None


def grown_lines(context: Context, seed: int) -> Iterator[bytes]:
    """Grown documents, cut short to spare the disk. Each tenth is one of the last 100,000 with a word added."""
    from benchmarks.harness.grow import Grower

    chance, recent = random.Random(seed), [b""] * 100_000
    for number, line in enumerate(Grower([text[:DOCUMENT_CHARS] for text in context.english]).lines(seed)):
        if number % 10 == 9:
            line = recent[chance.randrange(min(number, len(recent)))].removesuffix(b'"}\n') + b' %d"}\n' % number
        recent[number % len(recent)] = line
        yield line


def as_line(record: dict[str, object]) -> bytes:
    return json.dumps(record).encode() + b"\n"


# Running


def ingest(context: Context, workspace: Path, lines: Iterable[bytes]) -> None:
    path = context.scratch / f"{random.randbytes(8).hex()}.jsonl"
    with path.open("wb") as file:
        file.writelines(lines)
    context.omnitable(workspace, "ingest", "web", path)
    path.unlink()


def load(context: Context, workspace: Path, lines: Iterable[bytes]) -> Path:
    ingest(context, workspace, lines)
    context.omnitable(workspace, "register", "web", SCRIPTS / "dedup_features.py")
    return workspace


def load_grown(context: Context, workspace: Path, count: int) -> None:
    lines = grown_lines(context, 0)
    for _ in range(10):
        ingest(context, workspace, itertools.islice(lines, count // 10))


def backfill(context: Context, loaded: Path, column: str) -> Run:
    workspaces = (context.fresh("ws", copy_of=loaded) for _ in range(context.repeats))
    return Run.median([context.omnitable(workspace, "backfill", "web", column) for workspace in workspaces])


def print_runs(title: str, runs: dict[str, Run]) -> None:
    first = next(iter(runs.values())).seconds
    print_table(
        f"{title}. Whole backfill processes.",
        ["case", "seconds", "CPU seconds", "peak MB", "time against the first"],
        [[name, r.seconds, r.cpu_seconds, r.tree_memory / MB, f"{r.seconds / first:.1%}"] for name, r in runs.items()],
    )
