"""The annotations of an MCP tool. A host reads them to decide whether to ask its user before it runs the tool."""

from typing import NamedTuple


class Hints(NamedTuple):
    read_only: bool = False
    destructive: bool = False
    open_world: bool = False


READS = Hints(read_only=True)
ADDS = Hints()  # It writes, but only adds to what is there.
OVERRULES = Hints(destructive=True)  # It can undo another agent's work, such as by cancelling a request.
SENDS = Hints(open_world=True)  # Its arguments can reach another project or machine.
