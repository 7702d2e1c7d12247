"""A question with which a host has stopped its agent, such as whether a command may run or a folder is trusted."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


class Choice:
    """One answer. `key` is how the person names it: its place among the choices, from "1"."""

    def __init__(self, key: str, label: str) -> None:
        self.key = key
        self.label = label


class Dialog:
    """What is asked, and the answers. There are no `choices` if it can be answered only at its terminal.

    `digest` tells this dialog from any other, and from the same question once it has been answered through amq. It
    stays the same while a spinner turns or the highlight moves. An agent can have written any of the words.
    """

    def __init__(self, text: str, choices: list[Choice], digest: str) -> None:
        self.text = text
        self.choices = choices
        self.digest = digest

    def to_json(self) -> Json:
        choices = [{"key": choice.key, "label": choice.label} for choice in self.choices]
        return {"text": self.text, "choices": choices, "digest": self.digest}

    @classmethod
    def from_json(cls, record: Json) -> Dialog:
        return cls(record["text"], [Choice(each["key"], each["label"]) for each in record["choices"]], record["digest"])
