"""Turn and length statistics of a conversation, the order of its roles, and refused or truncated answers."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import Limit, Rule, switch, verdict

_COUNTS = "turns user_turns assistant_turns tool_calls chars prompt_chars response_chars reasoning_chars"


class ChatSignals:
    """What a conversation's turns add up to, what is wrong with them, and its prompt."""

    operator_version = 1

    def __call__(self, messages: Any) -> dict[str, Any]:
        from omnitable.ops.chat.measure import measure

        signals = measure(messages)
        return signals | {"out_of_order": signals["order_problem"].is_valid()}


def chat_checks(
    column: str = "messages",
    *,
    name: str = "chat",
    where: str | None = None,
    max_turns: Limit = None,
    max_chars: Limit = None,
    drop_out_of_order: bool = True,
    drop_truncated: bool = True,
) -> list[Feature]:
    """Signals of a column of messages, with `NAME_reason` and `NAME_ok`. `NAME_prompt` is there to dedup on.

    `NAME_refusal` is no part of the verdict, since some datasets are made to teach refusing.
    """
    rules = [
        Rule("too_many_turns", "turns", ">", max_turns),
        Rule("too_long", "chars", ">", max_chars),
        Rule("out_of_order", "out_of_order", ">", 0 if switch("drop_out_of_order", drop_out_of_order) else None),
        Rule("truncated", "truncated", ">", 0 if switch("drop_truncated", drop_truncated) else None),
    ]
    flags = dict.fromkeys(["out_of_order", "refusal", "truncated"], bool)
    signals = feature(
        ChatSignals,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        returns=dict.fromkeys(_COUNTS.split(), int) | flags | {"order_problem": str, "prompt": str},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, rules, where)]
