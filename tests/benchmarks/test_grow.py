import gzip
import itertools
import json
import random
import re
import string

import pytest

from benchmarks.harness.cache import made_once
from benchmarks.harness.documents import english_documents
from benchmarks.harness.grow import Grower
from benchmarks.harness.likeness import jaccard

KEPT = 'Read the Privacy Policy,\tenable JavaScript \\n "don\'t" naïve 日本語 \x07 lorem ipsum.'


@pytest.fixture(scope="module")
def models():
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 7))) for _ in range(600)]

    def line():
        return f"{chance.choice(words).title()} and the {' '.join(chance.choices(words, k=12))} {chance.randrange(99)}."

    return ["\n".join([*(line() for _ in range(lines)), KEPT]) for lines in range(10, 30)]


@pytest.fixture(scope="module")
def grower(models):
    return Grower(models)


def grown(grower, count, seed=0):
    return [json.loads(line)["text"] for line in itertools.islice(grower.lines(seed), count)]


def outline(text):
    """What the rules see: punctuation, case, lengths, and which words are the same."""
    words = re.findall(r"\w+", text.lower())
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub("[0-9]", "0", text))), [words.index(w) for w in words]


def test_each_round_keeps_every_models_outline(grower, models):
    assert sorted(map(outline, grown(grower, 2 * len(models)))) == sorted(map(outline, 2 * models))


def test_words_that_rules_look_for_and_escapes_survive(grower):
    for text in grown(grower, 40):
        assert re.fullmatch(r"\w{4}" + re.escape(KEPT[4:]).replace("enable", r"\w{6}"), text.rpartition("\n")[2])


def test_no_document_is_near_another_or_its_model(grower, models):
    texts = [*models, *grown(grower, 40), *grown(grower, 20, seed=1)]
    assert max(itertools.starmap(jaccard, itertools.combinations(texts, 2))) < 0.2
    assert jaccard(models[0], models[0] + " one more") > 0.9


def test_a_seed_gives_the_same_files_of_the_size_asked_for(grower, models, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        grower.write(tmp_path / name, 100_000, files=2, seed=3)
    first, second = ([path.read_bytes() for path in sorted((tmp_path / name).iterdir())] for name in "ab")
    assert first == second
    assert [50_000 <= len(data) < 50_200 + max(map(len, models)) for data in first] == [True, True]


def test_english_is_chosen_by_content(tmp_path):
    english = "This is the story of a fox and the dog that it met."
    others = ["Dies ist die Geschichte von einem Fuchs und einem Hund.", "これはキツネと犬の物語です the end", ""]
    (tmp_path / "en.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in others))
    (tmp_path / "de.json.gz").write_bytes(gzip.compress(2 * (json.dumps({"contents": english}).encode() + b"\n\xff\n")))
    assert english_documents(tmp_path) == [english]


def test_a_folder_left_half_made_is_made_again_and_then_kept(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        made_once(tmp_path / "corpus", fail)
    made_once(tmp_path / "corpus", lambda folder: (folder / "whole").touch())
    assert [path.name for path in made_once(tmp_path / "corpus", fail).iterdir()] == ["whole"]
