"""What a typed address means in a root: `bob`, `bob@qa`, `bob@/`, `bob@infra` or `bob@infra:qa`."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.address import BASE, Address
from amq.base.errors import UsageError
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root


def _is_a_session(root: Root, name: str) -> bool:
    """A linked project of the same name wins, also while it waits for the person's trust."""
    if name in root.peers or (root.amqrc and name in root.amqrc.withheld):
        return False
    return text.is_name(name) and name not in layout.RESERVED and os.path.isdir(f"{root.base}/{name}/agents")


def _check_form(typed: str) -> None:
    if typed.startswith("@"):
        raise UsageError(f'"{typed}" is not an address; leave out the first @, as in bob or bob@project')
    if typed.count("@") > 1 or typed.endswith(("@", ":")) or "@:" in typed:
        raise UsageError(f'"{typed}" is not an address; write handle@session or handle@project[:session]')


def read(root: Root, typed: str, role: str = "handle") -> Address:
    """The agent that someone in this root means. `role` is what errors call it.

    An address that names no session is in the one that has the name of this root's, in another project too.
    A name that is no session of this tree is taken for a project's, which may not be linked.
    """
    typed = typed.strip()
    _check_form(typed)
    address = Address.parse(typed)
    handle, session, project = layout.check_handle(address.handle, role), address.session, address.project
    if session:
        session = layout.check_session(session)
    elif project and not typed.endswith(BASE) and _is_a_session(root, project):
        session, project = project, ""
    elif not typed.endswith(BASE):
        session = root.session
    return Address(handle, session=session, project=project)


def root_of(root: Root, address: Address) -> Root:
    """The root of an agent that must be of this tree. Raises AmqError if it is not, or its session is missing."""
    if address.project in root.peers:
        step = "run this in that project"
        raise UsageError(f"{address.handle} is an agent of the project {address.project}; {step}")
    if session := address.project or address.session:  # A name that is no project's was meant as a session's.
        layout.session_root(root.base, layout.check_session(session))
        return root.in_session(session)
    return root.at_base()
