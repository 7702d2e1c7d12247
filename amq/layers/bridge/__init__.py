"""Mail between machines, over NATS JetStream. The server may lose or repeat anything, and the two ends make up for it.

Mail for a linked project waits in that project's stand-in, a local tree with the same mailboxes. Two bridges send each
other signed envelopes, which can hold:

- a census: the sender's sessions, agents and presence, which the stand-in mirrors. It also serves as a heartbeat;
- mail, which is sent again until it gets an answer: stored, refused or later;
- news of what a reader has done with stored mail, which is sent again until it is echoed.
"""

COMMANDS = {
    "bridge init": "commands.init",
    "bridge link": "commands.link",
    "bridge unlink": "commands.unlink",
    "bridge run": "commands.run",
    "bridge status": "commands.status",
}
GROUPS = {
    "bridge": "Exchange mail with projects on other machines, through a NATS server.",
}
IN_USE = "bridge/address"
OFFERS = {
    "check": "offers.check",
}
