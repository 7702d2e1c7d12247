"""Connect agent hosts to a project's queue, or disconnect them. A plan is checked whole before anything is written."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence

import amq
from amq.base import codec, fs, text
from amq.base.errors import AmqError, UsageError
from amq.base.git import Git
from amq.hosts import catalog, identity, settings
from amq.hosts.catalog import Host
from amq.hosts.install import blockers, changes, entries, installed, plugins, programs
from amq.hosts.install.changes import Change
from amq.hosts.install.commands import AmqCommand
from amq.hosts.install.installed import is_installed, load
from amq.hosts.install.undo import Undo, digest
from amq.hosts.settings import SettingsFile
from amq.queue import config, layout, protection, roots, setup, trust, worktrees
from amq.queue.context import Context

SKILL = os.path.join(os.path.dirname(amq.__file__), "SKILL.md")


def require_extras(audit: bool) -> None:
    _require("mcp", "the MCP server needs amq's mcp extra")
    if audit:
        _require("obsigna", "--audit needs amq's audit extra")


def _require(package: str, problem: str) -> None:
    if not importlib.util.find_spec(package):
        fix = "`uv tool install --force '.[all]'` or `pip install '.[all]'`"
        raise AmqError(f"{problem}; in amq's clone, run {fix}", "missing_extra")


def _users_paths(host: Host) -> list[str]:
    """Sandbox paths that the project's list has to repeat, or the user would lose them here."""
    if not host.sandbox_replaces_users:
        return []
    home, name = installed.users_settings(host)
    return [config.absolute(str(path), home) for path in load(home, name).get(host.sandbox_key, list[str]())]


def _tracked(project: str) -> set[str]:
    """The settings files of any host that Git tracks."""
    names = {name for host in catalog.installable().values() for name in host.files}
    return {os.path.realpath(f"{project}/{name}") for name in Git(project).names("ls-files", "-z", "--", *names)}


def _sandbox_paths(project: str, queue: str, peers: Sequence[str]) -> list[str]:
    """What an agent must be able to write: the folders of this queue and of real peers, and nothing around them."""
    queues = [queue, *(peer for peer in peers if layout.is_queue(peer) and not layout.is_stand_in(peer))]
    folders = [folder for path in queues for folder in protection.own_folders(os.path.realpath(path))]
    # Hosts keep their settings out of an agent's reach, since those decide what runs outside the sandbox.
    for file in (
        os.path.realpath(f"{project}/{name}") for host in catalog.installable().values() for name in host.files
    ):
        for folder in folders:
            if folder in config.ancestors(file):
                raise AmqError(f"the queue {folder} would hold a host's settings; name another folder in .amqrc")
    return list(dict.fromkeys(folders))


def _roles(names: Sequence[str]) -> dict[str, str]:
    """By host, the handle that `HANDLE=HOST` gives it, or ""."""
    roles: dict[str, str] = {}
    for handle, equals, host in (name.rpartition("=") for name in names):
        checked = layout.check_handle(handle) if equals else ""
        if roles.setdefault(host, checked) != handle:
            raise UsageError(
                f"{host} has one handle in a checkout; name it once, and start others with `amq start --me`"
            )
    given = [handle for handle in roles.values() if handle]
    if len(set(given)) < len(given):
        raise UsageError("two hosts cannot share one handle; give each its own")
    return roles


def as_in_main_checkout(ctx: Context, host: Host, me: str | None = None) -> InstallPlan | None:
    """For a linked worktree, which lacks what was never committed: the install that the main checkout has, if any."""
    main = roots.main_checkout(ctx)
    if not main or not is_installed(project := installed.project_of(main), host):
        return None
    audit, consent = installed.is_audited(project, host), installed.has_consent(project, host)
    return InstallPlan(ctx, [host.name], me, audit=audit, allow_tools=consent, spare_tracked=True)


class InstallPlan:
    """What `install` would do: `changes` to files, and `joining`, the handles to put on the roster of `queue`.

    With `spare_tracked`, a linked worktree's tracked files stay as they are. With `keep_programs`, existing entries
    go on running whichever amq they name.
    """

    def __init__(
        self,
        ctx: Context,
        names: Sequence[str],
        me: str | None = None,
        *,
        remove: bool = False,
        audit: bool = False,
        allow_tools: bool = False,
        spare_tracked: bool = False,
        program: Sequence[str] = (),
        keep_programs: bool = False,
    ) -> None:
        roles = _roles(names)
        self.hosts = [catalog.named(name) for name in roles]
        if not self.hosts:
            raise UsageError(f"name a host: {', '.join(catalog.INSTALLABLE)}")
        if me is not None and len(self.hosts) > 1:
            raise UsageError("two hosts cannot share one handle; run `amq install HOST --me HANDLE` for each")
        self._ctx, self._remove, self.program = ctx, remove, list(program) or programs.this()
        self._keep_programs = keep_programs
        self._edited_by_hand: list[str] = []
        self.audit = audit and not remove
        self._allow_tools = allow_tools and not remove
        if me is not None:
            roles = dict.fromkeys(roles, layout.check_handle(me.strip(), "--me"))
        self._roles = roles
        self.project = installed.project_of(ctx)
        if config.same_dir(self.project, ctx.home):
            raise UsageError("settings in your home directory would apply to every project; run this in one of them")
        self.root = root = roots.locate(ctx)
        self.queue = root.base if root else setup.default_root(ctx)
        self.handles = {host.name: roles[host.name] or self._handle_so_far(host) for host in self.hosts}
        roots.check_links(self.queue)
        self._peers = root.peers if root else {}
        self._withheld = list(root.amqrc.withheld.values()) if root and root.amqrc else []
        self._paths = _sandbox_paths(self.project, self.queue, list(self._peers.values()))
        self._roster = [] if remove else config.roster(self.queue)
        self.creates_queue = self._roster is None
        self.joining = [] if remove else [name for name in self.handles.values() if name not in (self._roster or ())]
        self._undo = Undo(self.project)
        self._changes: dict[str, Change] = {}
        for host in self.hosts:
            self._plan_settings(host)
            self._plan_plugins(host)
            self._plan_skill(host)
        self._plan_handles()
        # A worktree shares its tracked files with the others, through Git.
        spares = spare_tracked or any(roles.values())
        self._spared = _tracked(self.project) if spares and roots.main_checkout(ctx) else set()
        self.changes = [c for c in self._changes.values() if c.old != c.new and c.path not in self._spared]

    def _handle_so_far(self, host: Host) -> str:
        """The handle that an earlier install has given the host here, else its name."""
        recorded = identity.recorded_handle(self.queue, host.name, [self.project])
        return recorded or next(filter(text.is_handle, installed.fixed_handles(self.project, host)), host.name)

    def _plan_handles(self) -> None:
        """Record each host's handle in the queue. In its settings, worktrees would share it, and it would be fixed."""
        path, key = f"{self.queue}/{identity.HANDLES_FILE}", identity.checkout_key(self.queue, self.project)
        before = identity.recorded_handles(self.queue)
        here = dict(before[key]) if isinstance(before.get(key), dict) else {}
        for name, handle in self.handles.items():
            if self._remove:
                here.pop(name, None)
            elif self._roles[name] or handle != name:
                here[name] = handle
        after = {checkout: handles for checkout, handles in (before | {key: here}).items() if handles}
        if after != before:
            new = codec.dumps(after).decode() + "\n" if after else None
            if os.path.islink(path):
                raise config.broken(path, "it is a symlink; remove it")
            self._changes[path] = Change(path, settings.read(path), new)

    def _real(self, name: str) -> str:
        return os.path.realpath(f"{self.project}/{name}")

    def _add(self, path: str, old: str | None, without: str | None, with_amq: str | None) -> None:
        """Plan one file, given its text now, without amq and with amq. None is no file. Note how to undo it."""
        before, written = self._undo.files.pop(path, (None, None))
        if written == digest(old):  # Nobody else has changed it.
            without = before
        self._changes[path] = Change(path, old, without if self._remove else with_amq)
        if not self._remove:
            self._undo.files[path] = (without, digest(with_amq))
            directory = changes.nearest_existing(os.path.dirname(path))
            if not os.listdir(directory):
                self._undo.empty.append(directory)

    def _claimed_paths(self) -> list[str]:
        """Each path that an earlier install may have added to the sandbox, for when there is no record of them."""
        named = [self.queue, *self._peers.values(), *(refusal.target for refusal in self._withheld)]
        return [*self._paths, *map(os.path.realpath, named)]

    def _plan_settings(self, host: Host) -> None:
        """Plan the server, the hooks and the sandbox. `granted` are the paths that amq has added to that before."""
        is_named = entries.server_words(load(self.project, host.server_file), host)
        if is_named and not installed.server(self.project, host) and not self._remove:
            raise config.broken(self._real(host.server_file), 'another MCP server in it is called "amq"; rename it')
        listed = load(self.project, host.sandbox_file).get(host.sandbox_key, list[str]()) if host.sandbox_file else []
        granted = self._undo.granted.pop(host.name, self._claimed_paths() if is_installed(self.project, host) else [])
        wanted: list[str] = []
        if not self._remove:
            has_own_list = any(path not in granted for path in listed)
            inherited = [path for path in _users_paths(host) if path in granted or not has_own_list]
            wanted = list(dict.fromkeys(inherited + self._paths))
            self._undo.granted[host.name] = [path for path in wanted if path in granted or path not in listed]
        for name in host.settings_files:
            if (path := self._real(name)) in self._changes:
                raise config.broken(path, f"{name} is a link to it, but each host needs its own; make that a copy")
            old = settings.read(path)
            without = self._without_amq(host, name, old, granted)
            with_amq = None if self._remove else self._with_amq(host, name, old, wanted, granted)
            self._add(path, old, without, with_amq)

    def _without_amq(self, host: Host, name: str, old: str | None, granted: list[str]) -> str | None:
        file = SettingsFile(self._real(name), old, toml=name.endswith(".toml"))
        if name == host.server_file:
            entries.remove_server(file, host)
        if host.consent and name == host.consent[0]:
            entries.set_consent(file, host, given=False)
        if host.plugin_list and name == host.plugin_list[0]:
            entries.set_members(file, ("plugin",), [], [host.plugin_list[1]])
        if name == host.hook_file:
            entries.remove_hooks(file, host)
            if host.approval_key:
                entries.set_members(file, (host.approval_key,), [], ["amq"])
        if name == host.sandbox_file:
            entries.set_members(file, host.sandbox_key, [], granted)
        return file.text

    def _with_amq(self, host: Host, name: str, old: str | None, wanted: list[str], granted: list[str]) -> str | None:
        file = SettingsFile(self._real(name), old, toml=name.endswith(".toml"))
        is_amqs_handle = self._roles[host.name] or len(set(installed.fixed_handles(self.project, host))) == 1

        def update(command: AmqCommand) -> AmqCommand:
            command = command.without_flag("--me", has_value=True) if is_amqs_handle else command
            return command if self._keep_programs else command.running(self.program)

        if name == host.server_file:
            entries.set_server(file, host, self.program, update)
        if host.consent and name == host.consent[0] and self._allow_tools:
            entries.set_consent(file, host, given=True)
        if host.plugin_list and name == host.plugin_list[0]:
            entries.set_members(file, ("plugin",), [host.plugin_list[1]], [])
        if name == host.hook_file:
            entries.set_hooks(file, host, self.program, update, audit=self.audit)
            if host.approval_key and "amq" not in file.get((host.refusal_key,), list[object]()):
                entries.set_members(file, (host.approval_key,), ["amq"], [])
        if name == host.sandbox_file:
            entries.set_members(file, host.sandbox_key, wanted, granted)
        return file.text

    def _is_as_written(self, path: str, text: str) -> bool:
        return self._undo.files.get(path, (None, ""))[1] == digest(text)

    def _plan_plugins(self, host: Host) -> None:
        wanted = [*self.program, "hook", host.name, *(["--audit"] if self.audit else [])]
        for name, template in host.plugins.items():
            old = settings.read(path := self._real(name))
            if old is None:
                self._add(path, old, None, plugins.render(template, wanted))
            elif not (command := plugins.command_in(old)):
                if not self._remove:
                    raise config.broken(path, "amq did not write it, and needs that name; rename it")
            elif self._remove or self._is_as_written(path, old) or old == plugins.render(template, command):
                self._add(path, old, None, plugins.render(template, command if self._keep_programs else wanted))
            else:
                self._edited_by_hand.append(name)

    def _plan_skill(self, host: Host) -> None:
        path = self._real(host.skill_file)
        sharing = (
            other
            for other in catalog.installable().values()
            if other not in self.hosts and self._real(other.skill_file) == path
        )
        if path in self._changes or (self._remove and any(self._still_uses(other) for other in sharing)):
            return
        old, skill = settings.read(path), settings.read(SKILL)
        if old is None or old == skill or self._is_as_written(path, old):
            self._add(path, old, None, skill)
        elif self._remove:
            self._undo.files.pop(path, None)
        else:
            self._edited_by_hand.append(host.skill_file)

    def _still_uses(self, host: Host) -> bool:
        try:
            return is_installed(self.project, host)
        except AmqError:  # Another host's broken file must not stand in the way.
            return host.name in self._undo.granted

    def _require_spared_to_be_set_up(self) -> None:
        """A worktree's tracked settings are left alone, so they must have amq in them already."""
        for host in self.hosts:
            entries_there = {
                host.server_file: installed.server(self.project, host),
                host.hook_file: installed.hooks(self.project, host),
            }
            for name, entry in entries_there.items():
                if not entry and self._real(name) in self._spared:
                    step = f"commit it in the main checkout, or run `amq install {host.name}` here to change it"
                    raise AmqError(f"Git tracks {name}, and the committed one lacks amq; {step}")

    def check(self) -> None:
        """Raise whatever would stop `apply`, or the hosts afterwards."""
        if not self._remove:
            require_extras(self.audit)
            self._require_spared_to_be_set_up()
        changing = {change.path for change in self.changes}
        for name in (name for host in self.hosts for name in host.files):
            if self._real(name) in changing:
                trust.require_inside(self.project, f"{self.project}/{name}")
        for change in self.changes:
            changes.check_writable(change.path)
        for handle in self.joining:
            layout.missing_dirs(self.queue, handle)
            changes.check_writable(f"{self.queue}/meta/config.json")

    def apply(self) -> None:
        self.check()
        with fs.Lock(self.project):
            changes.check_current(self.changes)
            try:
                self._join()
                changes.make(self.changes)
            finally:
                self._prune()
            try:
                self._undo.save()
            except OSError as error:
                self._ctx.warn(f"no copy of the old settings was kept ({error.strerror}); --remove works without one")

    def _join(self) -> None:
        """Make the queue and the mailboxes, and put the handles on the roster."""
        if self._remove:
            if self.changes:
                roots.protect_tree(layout.tree_of(self.queue), self._ctx.warn)
            return
        roster = config.roster(self.queue)
        fresh = not os.path.isdir(self.queue)
        setup.make_tree(self.queue, list(self.handles.values()))
        members = layout.handles(self.queue) if roster is None else [*roster, *self.handles.values()]
        if roster is None or set(members) != set(roster):
            setup.write_roster(self.queue, sorted(set(members)))
        if fresh and (top := roots.project_context(self._ctx).git_top):
            setup.ignore_queue(self._ctx, top, self.queue)
        self._ctx.keep_copies()

    def _prune(self) -> None:
        """Remove the directories that held only amq's files."""
        for change in self.changes:
            for directory in config.ancestors(change.path)[1:]:
                if directory in self._undo.empty or not directory.startswith(f"{self.project}/"):
                    break
                if f"{directory}/".startswith(f"{self.queue}/"):
                    break
                try:
                    os.rmdir(directory)
                except OSError:
                    pass  # It holds other files too.

    def is_in_a_worktree(self) -> bool:
        """Whether the project is a linked Git worktree."""
        return worktrees.lists(self.project)

    def lacking_consent(self) -> list[Host]:
        """The hosts that will stop at a dialog before they use amq's tools."""
        if self._remove or self._allow_tools:
            return []
        return [host for host in self.hosts if host.consent and not installed.has_consent(self.project, host)]

    def _cautions(self, host: Host) -> list[str]:
        cautions = []
        if host in self.lacking_consent():
            fix = f"amq install {host.name} --allow-tools"
            cautions.append(f"A wake will stop at its dialog for amq's tools, unless you run `{fix}`.")
        if host.wake_limit:
            cautions.append(f"{host.wake_limit}; `amq start {host.name}` always works.")
        if self._spared and set(installed.fixed_handles(self.project, host)) - {"", self.handles[host.name]}:
            cautions.append(f"Its tracked settings fix another handle; run `amq install {host.name}` and commit them.")
        return cautions + [f"{blocker}." for blocker in blockers.find(self._ctx, self.project, host)]

    def shortfalls(self) -> list[str]:
        """After `apply`: why a host still cannot use amq or, after a removal, still does."""
        if self._remove:
            left = [host.name for host in self.hosts if is_installed(self.project, host)]
            return [f"{name} still has amq in settings that Git tracks; remove it without --me" for name in left]
        in_the_way = (blocker for host in self.hosts for blocker in blockers.find(self._ctx, self.project, host))
        return [f"in {blocker.file}, {blocker.problem}; change that" for blocker in in_the_way]

    def next_steps(self) -> list[str]:
        if self._remove:
            return [f"Restart the agents. The queue and its mail stay in {self.queue}."] if self.changes else []
        steps = [" ".join(filter(None, (host.next_step, *self._cautions(host)))) for host in self.hosts]
        if self.program != ["amq"]:
            steps.append(
                f"This amq is not on every terminal's PATH, so the settings say {text.command(*self.program)}."
            )
        if warning := programs.in_a_cache(self.program):
            steps.append(f"Warning: {warning}.")
        for name in dict.fromkeys(self._edited_by_hand):
            steps.append(f"{name} has been edited, so it stays; for amq's current one, delete it and install again.")
        steps += [f"The sandbox has not gained a peer: {refusal}, and installs again." for refusal in self._withheld]
        for name, path in self._peers.items():
            if not (layout.is_queue(path) or layout.is_stand_in(path) or f"/{layout.REMOTE}/" in path):
                steps.append(f'The sandbox has not gained the peer "{name}", since {path} is no queue.')
        if self._ctx.var("AM_ROOT"):
            steps.append(f"AM_ROOT chose the queue {self.queue}; set it wherever you start an agent.")
        return steps
