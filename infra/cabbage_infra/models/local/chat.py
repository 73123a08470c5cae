"""Shapes a prompt's messages for a chat template."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from cabbage_contracts.calls import Message


class SpecialTokens:
    """Keeps text from closing its turn or claiming an image, by spelling such tokens with a space inside."""

    def __init__(self, tokens: Iterable[str]) -> None:
        spellings = [re.escape(token) for token in tokens if len(token) > 1 and not token.isspace()]
        self._starts = re.compile(f"(?={'|'.join(spellings) or '(?!)'})(.)", re.DOTALL)

    def neutralised(self, message: Message) -> Message:
        return message.model_copy(update={"text": self._starts.sub(r"\1 ", message.text)})


def without_system_role(messages: Sequence[Message]) -> list[Message]:
    system = [message for message in messages if message.role == "system"]
    rest = [message for message in messages if message.role != "system"]
    if not system:
        return rest
    first_turn = [*system, rest.pop(0)] if rest and rest[0].role == "user" else system
    text = "\n\n".join(message.text for message in first_turn)
    images = tuple(image for message in first_turn for image in message.images)
    return [Message(role="user", text=text, images=images), *rest]


def conversation(messages: Sequence[Message], *, vision: bool) -> list[dict[str, Any]]:
    """A vision model's template takes a list of parts, and a text model's takes a string."""

    def parts(message: Message) -> list[dict[str, str]]:
        return [*({"type": "image"} for _ in message.images), {"type": "text", "text": message.text}]

    return [{"role": each.role, "content": parts(each) if vision else each.text} for each in messages]
