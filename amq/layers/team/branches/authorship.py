"""Tell which agent has made a commit. All agents commit under the person's name, so only the reflogs know."""

from __future__ import annotations

from collections.abc import Iterable

from amq.layers.team.branches.repository import AgentBranch, Repository


def _listed(repository: Repository, *words: str) -> list[tuple[str, str]]:
    """Each commit's id, and the time at which it was first written. A rebase or a cherry-pick keeps that time."""
    fields = repository.git.line("log", "--no-merges", "--format=%H %at", *words, "--").split()
    return list(zip(fields[::2], fields[1::2], strict=True))


def _patch_ids(repository: Repository, commits: Iterable[str]) -> set[str]:
    """Two commits have the same one if they make the same change; see git-patch-id(1)."""
    listed = "".join(f"{commit}\n" for commit in commits).encode()
    patches = repository.git.output("diff-tree", "--stdin", "-r", "--patch", "--full-index", input=listed)
    return set(repository.git.output("patch-id", "--stable", input=patches).decode().split()[::2])


def has_work_of(repository: Repository, head: str, agent: AgentBranch) -> bool:
    """Whether `head` would bring main a commit that was made on the agent's branch, or a copy of one.

    What the agent has only merged or picked, as a reviewer does to try it out, is not its work.
    """
    if not (agent.branch and agent.head):
        return False
    committed = ("--walk-reflogs", "--extended-regexp", r"--grep-reflog=^commit( \(amend\))?:")
    made = _listed(repository, *committed, f"refs/heads/{agent.branch}")
    brought = _listed(repository, f"{repository.head}..{head}") if made else []
    times = {time for _, time in made}.intersection(time for _, time in brought)
    if not times:
        return False
    made_then = _patch_ids(repository, (commit for commit, time in made if time in times))
    return not made_then.isdisjoint(_patch_ids(repository, (commit for commit, time in brought if time in times)))
