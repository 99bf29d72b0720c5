"""The pdf recipe: each file's text layer, repaired, then its language, rules that suit documents, and dedup.

Edit it, then run `omnitable register TABLE FILE.py` and `omnitable backfill TABLE`. A limit of None turns its rule
off. The limits are looser than for web pages: good documents have tables, formulas, running headers and no upper size.
"""

import omnitable as ot
from omnitable import ops

CONTENT = "content"
# ISO 639-1 codes, as in "en,de".
LANGUAGES = "all"

extracted = ops.pdf_text(CONTENT, max_unreadable_pages=0.5)
repaired = ops.fix_unicode("extracted_text", name="clean_text", form="NFC")

language = ops.language("clean_text")
language_ok = ops.language_in(LANGUAGES)

repetition = ops.gopher_repetition(
    "clean_text",
    language="detected_lang",
    max_repeated_paragraphs=0.5,
    max_repeated_paragraph_chars=0.4,
    max_repeated_lines=None,
    max_repeated_line_chars=0.4,
    max_top_2gram=0.3,
    max_top_3gram=0.3,
    max_top_4gram=0.3,
    # The longer a text, the more of its short phrases come twice.
    max_repeated_5grams=None,
    max_repeated_6grams=None,
    max_repeated_7grams=None,
    max_repeated_8grams=None,
    max_repeated_9grams=None,
    max_repeated_10grams=0.5,
)

quality = ops.gopher_quality(
    "clean_text",
    language="detected_lang",
    min_words=50,
    max_words=None,
    min_mean_word_length=2.5,
    max_mean_word_length=12,
    max_hashes=0.1,
    max_ellipses=None,
    max_bullet_lines=0.9,
    max_ellipsis_lines=0.3,
    min_letter_tokens=0.5,
    min_stop_words=2,
)

rules_ok = ot.sql_feature("rules_ok", "NOT pdf_needs_ocr AND gopher_repetition_ok AND gopher_quality_ok")

duplicates = ops.near_duplicate("clean_text", where="rules_ok AND language_ok", threshold=0.75, sign_all=True)

drop_reason = ot.sql_feature(
    "drop_reason",
    """CASE
        WHEN pdf_needs_ocr THEN 'needs_ocr'
        WHEN gopher_repetition_reason = 'no_text' THEN 'no_text'
        WHEN NOT language_ok THEN 'language'
        WHEN NOT gopher_quality_ok THEN 'gopher_quality:' || gopher_quality_reason
        WHEN NOT gopher_repetition_ok THEN 'gopher_repetition:' || gopher_repetition_reason
        WHEN duplicate_of IS NOT NULL THEN 'near_duplicate'
    END""",
)

keep = ot.sql_feature("keep", "drop_reason IS NULL")
