"""The names that datasets give to the parts of an example, in order of preference."""

CONVERSATION = ("messages", "source_messages", "raw_messages", "conversations", "conversation", "chat", "dialog")
SYSTEM = ("system", "system_prompt")
PROMPT = ("instruction", "prompt", "question", "query", "problem", "inputs")
CONTEXT = ("input", "context")
RESPONSE = ("output", "response", "completion", "solution", "answer", "targets")
TOOLS = ("tools", "functions")
LABEL = ("label", "kto_tag")
#: A table needs one of these to hold examples at all.
ESSENTIAL = (*CONVERSATION, *PROMPT, "input", "chosen")
FIELDS = (
    *CONVERSATION,
    *SYSTEM,
    "history",
    *PROMPT,
    *CONTEXT,
    *RESPONSE,
    "instances",
    "chosen",
    "rejected",
    *TOOLS,
    *LABEL,
)
