"""What a request says: its query, or the form that it posts."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import IO
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from amq.base import message
from amq.base.address import BASE, Address
from amq.base.errors import UsageError
from amq.queue import layout

USUAL_ROWS = 50  # In a list.
MOST_ROWS = 2000
_MAX_FORM = 3 * message.MAX_SIZE + 4096  # Bytes. URL encoding turns one byte into up to three.
_MOST_FIELDS = 1100  # Each recipient is one.
_MOST_FILES = 20


class Form(dict[str, str]):
    """A missing key is "". `to` may be repeated."""

    def __init__(self, pairs: Iterable[tuple[str, str | UploadFile]] = ()) -> None:
        self.to: list[str] = []
        self.files: list[tuple[str, IO[bytes]]] = []
        for key, value in pairs:
            if isinstance(value, str):
                self[key] = value
                if key == "to":
                    self.to += value.replace(",", " ").split()
            elif value.filename:  # A file field that was left empty comes without a name.
                self.files.append((value.filename, value.file))

    def __missing__(self, key: str) -> str:
        return ""

    def number(self, key: str, default: int) -> int:
        """The default for anything but a whole number. A very large one is cut down."""
        return min(int(self[key]), MOST_ROWS) if self[key].isdecimal() and len(self[key]) < 10 else default

    def limit(self) -> int:
        """How many rows a list is to have."""
        return self.number("limit", USUAL_ROWS) or USUAL_ROWS

    def agent(self) -> Address:
        """The agent whose mailbox the form is about."""
        return Address(self["handle"], session=self["session"])

    def agent_in_full(self) -> str:
        """That agent as one would type it, in the form that can mean no namesake in another session."""
        return f"{layout.check_handle(self['handle'])}@{BASE}{self['session']}"

    def recipients(self) -> list[Address]:
        """The agents in `to`, as `field_in` has written them."""
        session = self["session"]
        return [Address.parse(value) if "@" in value else Address(value, session=session) for value in self.to]


def field_in(address: Address, session: str) -> str:
    """An agent as the value of `to`, in a form of that session. It cannot be mistaken, whatever projects are linked."""
    if address.project:
        return str(address)
    return address.handle if address.session == session else f"{address.handle}@{BASE}{address.session}"


def url(path: str, **query: object) -> str:
    """The pages lie side by side below a secret path, so `path` is relative."""
    return f"{path}?{urlencode({key: value for key, value in query.items() if value}, errors='replace')}".rstrip("?")


async def _url_encoded(request: Request) -> Form:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _MAX_FORM:
            raise message.too_large()
    if data.count(b"&") > _MOST_FIELDS:
        raise UsageError("that is not one of amq's forms")
    return Form(parse_qsl(data.decode(errors="replace")))


@asynccontextmanager
async def read(request: Request) -> AsyncIterator[Form]:
    """Its files last as long as the block."""
    length = request.headers.get("content-length", "")
    try:
        if request.method != "POST":
            yield Form(request.query_params.multi_items())
        elif not request.headers.get("content-type", "").startswith("multipart/"):
            yield await _url_encoded(request)
        elif not (length.isdecimal() and int(length) <= message.MAX_ATTACHMENT + _MAX_FORM):
            raise UsageError(
                "the page takes up to 1 GiB of attachments at once; send fewer, or their paths", "too_large"
            )
        else:
            async with request.form(max_files=_MOST_FILES, max_fields=_MOST_FIELDS, max_part_size=_MAX_FORM) as parts:
                yield Form(parts.multi_items())
    except HTTPException as error:
        raise UsageError(f"the form cannot be read ({error.detail}); send less at once") from None
    except ClientDisconnect:
        raise UsageError("the form was cut short; send it again") from None
