"""The `hosts` key of `.amqrc`: whether agents are reminded to answer, and when the brake comes on."""

from __future__ import annotations

from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.config import Amqrc
    from amq.queue.roots import Root


class Policy:
    """`brake` is a number of turns; 0 is never. Raises AmqError for a wrong setting."""

    remind = True
    brake = 12

    def __init__(self, amqrc: Amqrc | None = None) -> None:
        if not amqrc or amqrc.hosts is None:
            return
        example = 'as in "hosts": {"remind": true, "brake": 12}'
        if not isinstance(amqrc.hosts, dict):
            raise config.broken(amqrc.path, f'"hosts" must be an object, {example}')
        given = config.folded(amqrc.hosts, amqrc.path)
        if unknown := given.keys() - {"remind", "brake"}:
            raise config.broken(amqrc.path, f'"hosts" has the unknown key "{min(unknown)}"; write it {example}')
        self.remind, self.brake = given.get("remind", self.remind), given.get("brake", self.brake)
        if (
            not (isinstance(self.remind, bool) and isinstance(self.brake, int) and self.brake >= 0)
            or self.brake is True
        ):
            raise config.broken(amqrc.path, f'"remind" must be true or false, and "brake" a count, {example}')


def of(root: Root) -> Policy:
    return Policy(root.amqrc or root.ctx.project_amqrc())
