"""Mail between machines, over NATS JetStream. The server only carries: every promise is kept by the two ends."""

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
