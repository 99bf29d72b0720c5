"""toolbox_peers.py SAMPLE CASE [FILE]: a peer's MB/s of CPU time on a file of JSON strings, after its set-up."""

import json
import string
import sys
import time
from pathlib import Path

import numpy as np
from datatrove.data import Document


def lines(path):
    return Path(path).read_text().splitlines()


def ngrams(path):
    from datatrove.pipeline.decont import NGramsDecontFilter
    from datatrove.utils import text

    Path("index").mkdir(exist_ok=True)
    step = NGramsDecontFilter("index")
    # Its indexer reads only lighteval's tasks, so the index is made here with the filter's own parts.
    items = [text.simplify_text(json.loads(line)["q"], step.config.norm_config) for line in lines(path)]
    grams = [gram for item in items for gram in text.ngrams(step.tokenizer.word_tokenize(item), step.config.n_grams)]
    np.array([step.hash_func(" ".join(gram)) for gram in grams], np.uint64).tofile("index/items.index.hashes")
    return lambda page: step.filter(Document(page, "0"))


def ngram_set(path):
    plain = str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation)

    def grams(text):
        words = text.translate(plain).split()
        return zip(*(words[at:] for at in range(13)), strict=False)

    index = {gram for line in lines(path) for gram in grams(json.loads(line)["q"])}
    return lambda text: index.isdisjoint(grams(text))


def words(path):
    import ahocorasick

    automaton = ahocorasick.Automaton()
    for entry in lines(path):
        automaton.add_word(entry, entry)
    automaton.make_automaton()
    return lambda text: list(automaton.iter(text.lower()))


def urls(path):
    from datatrove.pipeline.filters import URLFilter
    from tldextract import TLDExtract

    step = URLFilter(extra_domains=lines(path), use_integrated_lists=False)
    step.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)  # Its bundled list, with no download.
    return lambda url: step.filter(Document("", "0", metadata={"url": url}))


def pii():
    from datatrove.pipeline.formatters import PIIFormatter

    return PIIFormatter().format


sample, case, *arguments = sys.argv[1:]
texts = list(map(json.loads, lines(sample)))
started = time.process_time()
function = globals()[case](*arguments)
function(texts[0])
ready = time.process_time()
for one in texts:
    function(one)
size = sum(len(one.encode()) + 4 for one in texts)  # As Arrow counts, with an offset a row.
print(json.dumps({"set_up": ready - started, "rate": size / 1e6 / (time.process_time() - ready)}))
