"""Show an alert on the desktop of Linux, macOS or WSL. The text is always data for the program, and never its code."""

from __future__ import annotations

import functools
import os
import shutil
import sys

from amq.base import process, state_folder

_SESSION_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "WSL_DISTRO_NAME")
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
# Windows shows a toast only for a program that it knows, so this one goes by PowerShell's own id.
_POWERSHELL = r"""
$ErrorActionPreference = 'Stop'
$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime]
$toast = $manager::GetTemplateContent([Windows.UI.Notifications.ToastTemplateType]::ToastText02)
$fields = $toast.GetElementsByTagName('text')
foreach ($n in 0, 1) {
    $words = [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($texts[$n]))
    [void]$fields.Item($n).AppendChild($toast.CreateTextNode($words))
}
$id = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe'
$manager::CreateToastNotifier($id).Show([Windows.UI.Notifications.ToastNotification]::new($toast))
"""


@functools.cache
def _inherited(home: str) -> dict[str, str]:
    """Codex withholds these variables from its MCP servers, so the processes above this one are asked."""
    variables: dict[str, str] = {}
    for ancestor in process.ancestors():
        theirs = process.environment(ancestor.pid)
        if theirs.get("HOME") != home:  # As above a test suite, whose alerts are not for its developer's desktop.
            break
        variables = {name: theirs[name] for name in _SESSION_VARIABLES if theirs.get(name)} | variables
    return variables


def environment() -> dict[str, str]:
    """This process's variables, with those that lead to the desktop."""
    return _inherited(os.path.expanduser("~")) | dict(os.environ)


def program() -> str:
    """The path of the program that shows alerts on this desktop, or "" if there is no desktop or no such program."""
    if sys.platform == "darwin":
        # No variable says that there is a desktop. Under a scratch HOME, as in a test, it is not the account's.
        is_the_account = state_folder.path() == state_folder.path(home=state_folder.account_home() or "/")
        return (is_the_account and shutil.which("osascript")) or ""
    variables = environment()
    if variables.get("WSL_DISTRO_NAME"):  # It has a DISPLAY too, but nothing there shows notifications.
        return shutil.which("powershell.exe") or ""
    has_display = variables.get("DISPLAY") or variables.get("WAYLAND_DISPLAY")
    return (has_display and shutil.which("notify-send")) or ""


def command(path: str, title: str, body: str) -> list[str]:
    """How to run the `program` at this path."""
    import base64
    import html

    match os.path.basename(path):
        case "osascript":
            return [path, *(word for line in _APPLESCRIPT for word in ("-e", line)), title, body]
        case "powershell.exe":
            texts = ", ".join(f"'{base64.b64encode(words.encode()).decode()}'" for words in (title, body))
            script = f"$texts = {texts}{_POWERSHELL}".encode("utf-16-le")
            return [path, "-NoProfile", "-NonInteractive", "-EncodedCommand", base64.b64encode(script).decode()]
        case _:  # notify-send expands backslashes in the body, and the desktop then reads it as markup.
            return [path, "--app-name=amq", "--", title, html.escape(body, quote=False).replace("\\", "\\\\")]
