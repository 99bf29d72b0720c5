"""A made-up crawl: pages of generated prose, and pages that are each spoiled so as to break one rule, or copied."""

import functools
import random
from collections.abc import Callable, Iterator

GOOD_PAGES = 400

_PEOPLE = """baker pilot nurse farmer teacher sailor painter clerk miner tailor student driver mayor potter ranger
weaver porter doctor singer builder printer keeper trader writer brewer"""
_VERBS = """mended carried painted measured found sold borrowed cleaned opened moved counted sketched tested packed
ordered weighed checked covered lifted shared traded stored labelled polished described"""
_TRAITS = """old narrow heavy quiet bright wooden spare broken yellow modest famous early patient careful rusty small
plain sturdy distant curious tidy gentle round costly faded"""
_THINGS = """ladder kettle map engine basket window lantern wagon barrel clock bench anchor ledger fence blanket
compass bridge saddle mirror crate pump kite stove banner rope"""
_PLACES = """harbour market orchard station library valley workshop meadow kitchen square mill garden quarry school
tower cellar island museum forest village"""
_LINKS = "near behind beside beyond inside outside below above"
_LONG_WORDS = """agricultural neighbourhood transportation entertainment international refrigerators photographers
accommodation manufacturing subscriptions encyclopaedia announcements headquarters marketplaces"""
_SHORT_WORDS = "a I an as at be by do go he if in is it me my no of on or so to up us we"
_VOCABULARY = f"{_PEOPLE} {_VERBS} {_TRAITS} {_THINGS} {_PLACES} {_LINKS} the and of with"


def sample_pages(seed: int = 0) -> list[dict[str, str | None]]:
    writer = _Writer(seed)
    texts: list[str | None] = [writer.page() for _ in range(GOOD_PAGES)]
    for spoiled in writer.spoilers():
        texts += [spoiled() for _ in range(writer.random.randint(2, 12))]
    texts += [f"{writer.prose(1)}\n{text}" for text in sorted(map(str, texts[:GOOD_PAGES]), key=len)[-8:]]
    texts += [None, "", writer.words(100_500)]
    writer.random.shuffle(texts)
    return [{"url": f"https://example.org/page/{number}", "text": text} for number, text in enumerate(texts)]


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def words(self, count: int = 1, among: str = _VOCABULARY) -> str:
        return " ".join(self.random.choices(among.split(), k=count))

    def clause(self) -> str:
        who = f"{self.words(1, _TRAITS)} {self.words(1, _PEOPLE)}"
        what = f"{self.words(1, 'the that one every')} {self.words(1, _TRAITS)} {self.words(1, _THINGS)}"
        where = f"{self.words(1, _LINKS)} the {self.words(1, _PLACES)}"
        return f"The {who} {self.words(1, _VERBS)} {what} and {self.words(1, _THINGS)} {where}"

    def prose(self, sentences: int) -> str:
        return " ".join(f"{self.clause()}." for _ in range(sentences))

    def lines(self, count: int, line: Callable[[], str]) -> str:
        return "\n".join(line() for _ in range(count))

    def page(self) -> str:
        """A good page, with lines that C4 removes."""
        body = self.lines(self.random.randint(3, 8), lambda: self.prose(self.random.randint(2, 4)))
        footer = self.random.choice(["This site uses cookies.", "Turn on JavaScript to comment.", "Share this"])
        return f"Home\n{body}\n{footer}"

    def echo(self, tokens: int, share: float) -> str:
        """A page in which a run of words comes twice, and its second copy is this share of the characters."""
        passage = self.words(20 * tokens)
        length = int(len(passage.replace(" ", "")) / share)
        return f"{passage} and {passage} {self.words(length // 4)}"[:length]

    def refrain(self, phrase: str, gap: int) -> str:
        return " ".join(f"{phrase} {self.words(gap)}." for _ in range(20))

    def menu(self) -> str:
        """Three words a line, though neither mostly short lines nor unpunctuated ones."""
        items = self.lines(12, lambda: f"{self.words(2, _LONG_WORDS)} {self.words(1, _VERBS)}\n{self.words(3)}")
        links = [f"{self.words(1, _THINGS)} {link} {self.words(1, _PLACES)}." for link in ["of", "and", "with"] * 2]
        return "\n".join([items, *links])

    def spoilers(self) -> Iterator[Callable[[], str]]:
        # Gopher repetition
        yield lambda: "\n\n".join(f"{self.prose(2)}\n\nRead more" for _ in range(6))
        yield lambda: "\n\n".join([self.prose(1), self.prose(1), *[self.prose(6)] * 2])
        yield lambda: self.lines(6, lambda: f"{self.prose(2)}\nAdd to basket")
        yield lambda: "\n".join([self.prose(1), self.prose(1), *[self.prose(6)] * 2])
        yield lambda: self.refrain("cheap watches", 3)
        yield lambda: self.refrain("buy cheap watches", 9)
        yield lambda: self.refrain("buy our new hats", 11)
        for tokens in range(5, 11):
            yield functools.partial(self.echo, tokens, 0.205 - tokens / 100)
        # Gopher quality
        yield lambda: self.prose(3)
        yield lambda: self.words(300, _SHORT_WORDS)
        yield lambda: self.words(200, _LONG_WORDS)
        yield lambda: self.lines(8, lambda: f"{self.prose(1)} #{self.words()} #{self.words()} #{self.words()}")
        yield lambda: " ".join(f"{self.words(4)}..." for _ in range(25))
        yield lambda: self.lines(10, lambda: f"• {self.prose(1)}")
        yield lambda: self.lines(8, lambda: f"{self.prose(1)} {self.clause()}...")
        yield lambda: self.lines(40, lambda: f"{self.words(2)} {self.random.randint(1000, 9999)}")
        yield lambda: self.words(120, f"{_TRAITS} {_THINGS} {_PLACES}")
        # C4
        yield lambda: f"{self.page()}\nLorem ipsum dolor sit amet."
        yield lambda: f"{self.page()}\nbody {{ margin: 0 }}"
        yield lambda: self.lines(2, lambda: f"{self.words(50)} to be with the {self.words()}.")
        # FineWeb
        yield lambda: self.lines(12, self.clause)
        yield lambda: self.prose(6) + "\n" + self.lines(12, lambda: f"{self.words(3)}.")
        yield lambda: self.page() + "\nAll prices include delivery." * 2
        yield self.menu
