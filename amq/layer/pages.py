"""How a layer adds a page to `amq ui`, or a section to one of its pages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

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


@dataclass(frozen=True)
class Section:
    """A part of one of amq's own pages: `page` is `needs` or `record`.

    `template` and `facts` are as for a `Page`. If `facts` raises AmqError, the template gets `facts.problem`. On
    `record`, a second template can go `aside`. On `needs`, the section shows the needs of the kind `need_kind`, which
    its template gets as `needs`, and which the page leaves out of its own list.
    """

    page: Literal["needs", "record"]
    facts: Callable[[Queue], Mapping[str, object]]
    template: str = ""
    aside: str = ""
    need_kind: str = ""

    def __post_init__(self) -> None:
        if self.page not in ("needs", "record"):
            raise ValueError(f'the page "{self.page}" takes no sections; use needs or record')
