"""What an MCP tool may do. Hosts go by these hints when they decide whether to ask the person first."""

from typing import NamedTuple


class Hints(NamedTuple):
    read_only: bool = False
    destructive: bool = False
    open_world: bool = False


READS = Hints(read_only=True)
ADDS = Hints()
OVERRULES = Hints(destructive=True)  # It can end what someone else relies on.
SENDS = Hints(open_world=True)  # What it is given can leave for another project or machine.
