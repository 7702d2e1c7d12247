"""How a layer adds a page to `amq ui`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from amq.base import text

if TYPE_CHECKING:
    from amq.layer.queue import Queue


@dataclass(frozen=True)
class Page:
    """A page of `amq ui` at `/PATH`, with its `title` in the menu. It is kept up to date like the others.

    `template` is `LAYER/FILE`, for a Jinja file in the layer's package. It is given, as `facts`, what the function
    `facts` says of the queue. Values are escaped for HTML.
    """

    path: str
    title: str
    template: str
    facts: Callable[[Queue], Mapping[str, object]]

    def __post_init__(self) -> None:
        if not text.is_handle(self.path):
            raise ValueError(f'"{self.path}" cannot be the path of a page; use a-z, 0-9, _ and -')
