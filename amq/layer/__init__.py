"""What a layer is written with: queues, files, commands, MCP tools and text.

Only the names in ``__all__`` are public. Failures are `AmqError`. Each name is loaded on first use, so that a hook or a
quick command pays only for what it calls.
"""

__all__ = [
    "Call",
    "Count",
    "Duration",
    "Git",
    "GitError",
    "Handover",
    "Host",
    "HostProcess",
    "Installation",
    "JobInbox",
    "Leftover",
    "Name",
    "Page",
    "Period",
    "Place",
    "ProjectSetup",
    "Queue",
    "ReadRules",
    "Repeated",
    "Review",
    "ScratchRepository",
    "Section",
    "SetupStep",
    "Step",
    "Switch",
    "Tool",
    "ToolCall",
    "Watcher",
    "Whereabouts",
    "Withheld",
    "Words",
    "acp",
    "append_file",
    "ask",
    "cache",
    "calls_off",
    "check_session",
    "checkouts_around",
    "command",
    "confirm",
    "describe_error",
    "edit_command",
    "file_name",
    "find_host",
    "first_few",
    "format_span",
    "format_time",
    "header_of",
    "host_conversation",
    "host_variables",
    "hosts",
    "is_final_fate",
    "is_git_id",
    "is_handle",
    "locked",
    "make_dir",
    "missing_extra",
    "offers",
    "one_line",
    "parse_duration",
    "parse_json",
    "parse_since",
    "parse_time",
    "patch_covers",
    "plural",
    "process",
    "read_file",
    "read_input",
    "remove_file",
    "rename_file",
    "require_git",
    "reviews_of",
    "scratch_folder",
    "short_id",
    "show_diff_line",
    "show_table",
    "show_time",
    "split_address",
    "state_path",
    "tell",
    "tmux",
    "to_json",
    "tool",
    "unpinned_environment",
    "wait_for_files",
    "wait_until",
    "warn",
    "whereabouts",
    "whose_words",
    "write",
    "write_file",
    "write_json",
]

_HOMES = {
    "Call": "amq.layer.commands.Call",
    "Count": "amq.toolkit.declare.Count",
    "Duration": "amq.toolkit.declare.Duration",
    "Git": "amq.base.git.Git",
    "GitError": "amq.base.git.GitError",
    "Handover": "amq.layer.handover.Handover",
    "Whereabouts": "amq.layer.handover.Whereabouts",
    "whereabouts": "amq.layer.handover.whereabouts",
    "Host": "amq.hosts.catalog.Host",
    "HostProcess": "amq.layer.running.HostProcess",
    "Installation": "amq.layer.running.Installation",
    "JobInbox": "amq.layer.job_inbox.JobInbox",
    "Leftover": "amq.layer.leftovers.Leftover",
    "Name": "amq.toolkit.declare.Name",
    "Page": "amq.layer.pages.Page",
    "Period": "amq.toolkit.declare.Period",
    "Place": "amq.layer.commands.Place",
    "ProjectSetup": "amq.layer.setting_up.ProjectSetup",
    "Queue": "amq.layer.queue.Queue",
    "ReadRules": "amq.hosts.readable.ReadRules",
    "Repeated": "amq.toolkit.declare.Repeated",
    "Review": "amq.requests.verdicts.Review",
    "ScratchRepository": "amq.mail.patches.scratch.ScratchRepository",
    "Section": "amq.layer.pages.Section",
    "SetupStep": "amq.queue.provision.SetupStep",
    "Step": "amq.base.errors.Step",
    "Switch": "amq.toolkit.declare.Switch",
    "Tool": "amq.layer.tools.Tool",
    "ToolCall": "amq.layer.tools.ToolCall",
    "Watcher": "amq.layer.queue.Watcher",
    "Withheld": "amq.hosts.readable.Withheld",
    "Words": "amq.toolkit.declare.Words",
    "acp": "amq.layer.acp",
    "append_file": "amq.layer.files.append_file",
    "ask": "amq.toolkit.inputs.ask",
    "cache": "amq.base.cache",
    "calls_off": "amq.layer.queue.calls_off",
    "check_session": "amq.queue.layout.check_session",
    "checkouts_around": "amq.queue.layout.checkouts_around",
    "command": "amq.layer.commands.command",
    "confirm": "amq.toolkit.inputs.confirm",
    "describe_error": "amq.base.errors.describe",
    "edit_command": "amq.base.text.edit_command",
    "file_name": "amq.layer.queue.file_name",
    "find_host": "amq.hosts.catalog.by_program",
    "first_few": "amq.base.text.first_few",
    "format_span": "amq.base.clock.span",
    "format_time": "amq.base.clock.stamp",
    "header_of": "amq.layer.queue.header_of",
    "host_conversation": "amq.hosts.catalog.conversation_in_environment",
    "host_variables": "amq.hosts.all_variables",
    "hosts": "amq.hosts.catalog.every",
    "is_final_fate": "amq.requests.model.is_final",
    "is_git_id": "amq.base.git.is_object_id",
    "is_handle": "amq.base.text.is_handle",
    "locked": "amq.layer.files.locked",
    "make_dir": "amq.layer.files.make_dir",
    "missing_extra": "amq.base.errors.missing_extra",
    "offers": "amq.layers.offered",
    "one_line": "amq.base.text.one_line",
    "parse_duration": "amq.base.clock.parse_duration",
    "parse_json": "amq.base.codec.loads",
    "parse_since": "amq.search.operations.instant_of",
    "parse_time": "amq.base.clock.instant",
    "patch_covers": "amq.mail.patches.covering.patch_covers",
    "plural": "amq.base.text.count",
    "process": "amq.base.process",
    "read_file": "amq.layer.files.read_file",
    "read_input": "amq.layer.commands.read_input",
    "remove_file": "amq.layer.files.remove_file",
    "rename_file": "amq.layer.files.rename_file",
    "reviews_of": "amq.layer.reviews.reviews_of",
    "require_git": "amq.base.git.require_version",
    "scratch_folder": "amq.layer.scratch.scratch_folder",
    "short_id": "amq.base.message.short",
    "show_diff_line": "amq.toolkit.tables.diff_line",
    "show_table": "amq.toolkit.tables.show",
    "show_time": "amq.base.clock.ago",
    "split_address": "amq.layer.commands.split_address",
    "state_path": "amq.base.state_folder.path",
    "tell": "amq.toolkit.output.tell",
    "tmux": "amq.base.tmux",
    "to_json": "amq.base.codec.dumps",
    "tool": "amq.layer.tools.tool",
    "unpinned_environment": "amq.layer.commands.unpinned_environment",
    "wait_for_files": "amq.base.waiting.until",
    "wait_until": "amq.base.clock.wait_until",
    "warn": "amq.toolkit.output.warn",
    "whose_words": "amq.base.message.whose_words",
    "write": "amq.toolkit.output.write",
    "write_file": "amq.layer.files.write_file",
    "write_json": "amq.layer.commands.write_json",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base import cache, process, tmux
    from amq.base.clock import ago as show_time
    from amq.base.clock import instant as parse_time
    from amq.base.clock import parse_duration, wait_until
    from amq.base.clock import span as format_span
    from amq.base.clock import stamp as format_time
    from amq.base.codec import dumps as to_json
    from amq.base.codec import loads as parse_json
    from amq.base.errors import Step, missing_extra
    from amq.base.errors import describe as describe_error
    from amq.base.git import Git, GitError
    from amq.base.git import is_object_id as is_git_id
    from amq.base.git import require_version as require_git
    from amq.base.message import short as short_id
    from amq.base.message import whose_words
    from amq.base.state_folder import path as state_path
    from amq.base.text import count as plural
    from amq.base.text import edit_command, first_few, is_handle, one_line
    from amq.base.waiting import until as wait_for_files
    from amq.hosts import all_variables as host_variables
    from amq.hosts.catalog import Host
    from amq.hosts.catalog import by_program as find_host
    from amq.hosts.catalog import conversation_in_environment as host_conversation
    from amq.hosts.catalog import every as hosts
    from amq.hosts.readable import ReadRules, Withheld
    from amq.layer import acp
    from amq.layer.commands import Call, Place, command, read_input, split_address, unpinned_environment, write_json
    from amq.layer.files import append_file, locked, make_dir, read_file, remove_file, rename_file, write_file
    from amq.layer.handover import Handover, Whereabouts, whereabouts
    from amq.layer.job_inbox import JobInbox
    from amq.layer.leftovers import Leftover
    from amq.layer.pages import Page, Section
    from amq.layer.queue import Queue, Watcher, calls_off, file_name, header_of
    from amq.layer.reviews import reviews_of
    from amq.layer.running import HostProcess, Installation
    from amq.layer.scratch import scratch_folder
    from amq.layer.setting_up import ProjectSetup
    from amq.layer.tools import Tool, ToolCall, tool
    from amq.layers import offered as offers
    from amq.mail.patches.covering import patch_covers
    from amq.mail.patches.scratch import ScratchRepository
    from amq.queue.layout import check_session, checkouts_around
    from amq.queue.provision import SetupStep
    from amq.requests.model import is_final as is_final_fate
    from amq.requests.verdicts import Review
    from amq.search.operations import instant_of as parse_since
    from amq.toolkit.declare import Count, Duration, Name, Period, Repeated, Switch, Words
    from amq.toolkit.inputs import ask, confirm
    from amq.toolkit.output import tell, warn, write
    from amq.toolkit.tables import diff_line as show_diff_line
    from amq.toolkit.tables import show as show_table
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'amq.layer' has no attribute {name!r}")
        module, _, attribute = _HOMES[name].rpartition(".")
        if module == __name__:  # A public submodule. Asking this package for it would come back here.
            return __import__(_HOMES[name], fromlist=["_"])
        globals()[name] = value = getattr(__import__(module, fromlist=[attribute]), attribute)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
