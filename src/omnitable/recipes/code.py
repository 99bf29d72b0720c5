"""The code recipe: StarCoder's rules, then no generated files, secrets or duplicates, with personal data masked.

Edit it, then run `omnitable register TABLE FILE.py` and `omnitable backfill TABLE`. A limit of None turns its rule
off. A new limit is applied to the stored signals, without reading the text again.
"""

import omnitable as ot
from omnitable import ops

TEXT = "text"
PATH = "path"
DROP_GENERATED = True
DROP_SECRETS = True
DROP_COPYLEFT = False

# Without file names, only a #! line tells the language.
path = None if PATH == "path" and PATH not in ot.source_columns() else PATH

language = ops.code_language(TEXT, path=path)
generated = ops.generated_code(TEXT, path=path)
licenses = ops.code_license(TEXT)

starcoder = ops.starcoder(
    TEXT,
    max_line_length=1000,
    max_mean_line_length=100,
    min_alphanumeric=0.25,
    drop_xml=True,
    min_visible_chars=100,
    min_visible_share=0.2,
)

secrets = ops.secrets(TEXT)
clean_text = ops.pii("secrets_masked_text", kinds="email, ip, phone, card", mask="clean_text")

rules_reason = ot.sql_feature(
    "rules_reason",
    f"""CASE
        WHEN starcoder_reason = 'no_text' OR starcoder_lines = 0 THEN 'no_text'
        WHEN {DROP_GENERATED} AND NOT generated_ok THEN 'generated:' || generated_reason
        WHEN NOT starcoder_ok THEN 'starcoder:' || starcoder_reason
        WHEN {DROP_COPYLEFT} AND code_license_copyleft THEN 'license:copyleft'
        WHEN {DROP_SECRETS} AND NOT secrets_ok THEN 'secrets:' || secrets_kind
    END""",
)

rules_ok = ot.sql_feature("rules_ok", "rules_reason IS NULL")

# At a lower threshold, short files match by their licence notices alone.
duplicates = ops.near_duplicate(TEXT, where="rules_ok", threshold=0.85)

drop_reason = ot.sql_feature(
    "drop_reason", "coalesce(rules_reason, CASE WHEN duplicate_of IS NOT NULL THEN 'near_duplicate' END)"
)

keep = ot.sql_feature("keep", "drop_reason IS NULL")
