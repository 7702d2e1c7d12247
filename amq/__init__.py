"""Mail for coding agents: plain files, no server, nothing lost.

The names in ``__all__`` are the public API. Submodules are private, but for `amq.layer` and what a layer exports.
"""

__version__ = "1.2.0"

__all__ = [
    "AmqError",
    "AsyncMailbox",
    "ContextError",
    "DeliveryError",
    "LeaseError",
    "Mailbox",
    "Message",
    "NotFoundError",
    "Replies",
    "Sent",
    "TimedOutError",
    "UsageError",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.errors import (
        AmqError,
        ContextError,
        DeliveryError,
        LeaseError,
        NotFoundError,
        TimedOutError,
        UsageError,
    )
    from amq.base.message import Message
    from amq.library.async_mailbox import AsyncMailbox
    from amq.library.mailbox import Mailbox
    from amq.library.replies import Replies
    from amq.mail.send.composing import Sent
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, because every command imports this package.
        if name not in __all__:
            raise AttributeError(f"module 'amq' has no attribute {name!r}")
        homes = {"Mailbox": "library.mailbox", "AsyncMailbox": "library.async_mailbox", "Message": "base.message"}
        home = (homes | {"Replies": "library.replies", "Sent": "mail.send.composing"}).get(name, "base.errors")
        globals()[name] = value = getattr(__import__(f"amq.{home}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
