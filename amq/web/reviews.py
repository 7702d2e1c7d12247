"""What the page learns from Git: whether an approval still holds, and each agent's work.

Both read all the files of a worktree, and a page is made again at each piece of mail. So an answer is used for a while.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from amq import layers
from amq.base.errors import AmqError, describe
from amq.mail.resident import Resident, in_others_names
from amq.requests import operations as requests
from amq.search.conversation import Letter
from amq.search.tree_view import TreeView

if TYPE_CHECKING:
    from amq.hosts.peeking import AgentView

T = TypeVar("T")
_SHORTEST_USE = 2.0  # Seconds for which an answer is used.
_USE_FACTOR = 10  # One that took long is used this many times as long as it took.
_MOST_CHECKED = 5  # Approved patches on one page, the newest first.


class Reviews:
    def __init__(self, tree: TreeView) -> None:
        self._tree = tree
        self._answers: dict[Hashable, tuple[Any, float]] = {}  # Each with the time until which it is used.
        self._asking = threading.Lock()

    def forget(self) -> None:
        self._answers = {}

    def _recent(self, question: Hashable, ask: Callable[[], T]) -> T:
        with self._asking:
            began = time.monotonic()
            answers = {key: kept for key, kept in self._answers.items() if kept[1] > began}
            self._answers = answers
            if question not in answers:
                answer, ended = ask(), time.monotonic()
                answers[question] = answer, ended + max(_SHORTEST_USE, _USE_FACTOR * (ended - began))
            recent: T = answers[question][0]
            return recent

    def add_work(self, agents: Sequence[AgentView]) -> None:
        def ask() -> Sequence[AgentView]:
            layers.add_work(self._tree.root, agents)
            return list(agents)

        known = {agent.address: agent for agent in self._recent(frozenset(agent.address for agent in agents), ask)}
        for agent in agents:
            agent.work, agent.work_lines = known[agent.address].work, known[agent.address].work_lines

    def verdicts_on(self, letters: Sequence[Letter]) -> dict[str, list[str]]:
        """By the id of each message with a patch, what `amq status ID` says of its review."""
        lines, checked = {}, 0
        for letter in reversed([letter for letter in letters if letter.mail.has_patch]):
            holder = Resident(letter.holder.handle, in_others_names(self._tree.place(letter.holder.session)))
            try:
                status = requests.status(holder, letter.mail._name)
                if not (review := status.review()):
                    continue  # Its sender's copy has none.
                check = None
                if checked < _MOST_CHECKED and any(one.verdict == "approved" for one in review.reviews):
                    check, checked = self._recent(letter.mail.id, status.check_patch), checked + 1
                lines[letter.mail.id] = review.lines(check)
            except (AmqError, OSError) as error:
                lines[letter.mail.id] = [f"Its verdicts cannot be read: {describe(error)}"]
        return lines
