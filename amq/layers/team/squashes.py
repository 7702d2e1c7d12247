"""Remember which commits `amq land --squash` has brought in, so that they count as merged.

A squash commit does not name the commits that it stands for. Git would offer them again with the agent's next piece of
work, and find conflicts between the two. So each squash gets a replacement (see git-replace(1)) that has the agent's
commit as a second parent. The replacements lie outside `refs/replace/`, where only amq's own Git sees them.
"""

from __future__ import annotations

from amq import layer

ENVIRONMENT = dict(layer.Git.SQUASHES_AS_MERGES)


def record(directory: str, squash: str, head: str) -> None:
    """Note that the commit `squash` brings in `head`. This has no effect until a branch has that commit."""
    if squash == head:  # A lone commit, made again in the same second. As its own parent it would have no history.
        return
    layer.Git(directory, env=ENVIRONMENT).output("replace", "--force", "--graft", squash, f"{squash}^", head)
