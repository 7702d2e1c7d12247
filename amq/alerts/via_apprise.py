"""Check a URL, or send to it, with Apprise. Sending is a program of its own, which reads its job from stdin.

So the URL is in no process's arguments, a service that hangs can be killed, and nothing that stays running carries
Apprise. Used as a library, Apprise reads no configuration file and loads no plugin of the user's or the project's.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from typing import TYPE_CHECKING

from amq.base.errors import AmqError, missing_extra

if TYPE_CHECKING:
    import apprise

# What Slack and Discord take for a mention of everyone or someone, even in plain text.
_MENTION = re.compile(r"<(?=[!@#])|@(?=everyone|here)")


def service_of(url: str) -> apprise.NotifyBase | None:
    """None if Apprise cannot use the URL. Nothing is sent."""
    try:
        import apprise
    except ModuleNotFoundError as error:
        raise missing_extra("an alert to a URL", error) from None
    logger = logging.getLogger("apprise")  # Its messages quote parts of the URL, so they must not reach stderr.
    logger.addHandler(logging.NullHandler())
    logger.propagate = False
    # Without a mask, no service is given the address of Apprise's own icon to fetch.
    asset = apprise.AppriseAsset(app_id="amq", app_desc="amq", image_url_mask="", image_url_logo="", async_mode=False)
    try:
        service = apprise.Apprise.instantiate(url, asset=asset)
    except (ValueError, TypeError, LookupError, AttributeError):  # It catches only what a service's constructor raises.
        return None
    return None if service is None or _is_misread(service, url) else service


def _is_misread(service: apprise.NotifyBase, url: str) -> bool:
    """Whether Apprise has let a mistake pass. It takes a private ntfy server with a bad port for the public one."""
    if service.port is not None and not 0 < service.port < 65_536:
        return True
    if service.service_name != "ntfy":
        return False
    host = url.partition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]
    return not vars(service)["topics"] or (vars(service)["mode"] == "cloud" and ":" in host)


def send(url: str, title: str, body: str) -> None:
    """Raises AmqError, with a reason that quotes nothing of the URL."""
    service = service_of(url)
    if service is None:
        raise AmqError("Apprise cannot use its URL")
    import apprise

    body = _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", body)
    # Told that the body is text, Apprise escapes it for the services that read HTML or Markdown.
    result = apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    if result:
        return
    log = "\n".join(entry.message for entry in result.logs())
    if status := re.search(r"error=(\d{3,5})\b", log):
        raise AmqError(f"the service answered with error {status[1]}")
    raise AmqError(
        "the service could not be reached in time" if "Connection error" in log else "the service refused it"
    )


if __name__ == "__main__":
    try:
        send(**json.load(sys.stdin))
    except AmqError as failure:
        print(failure)
        sys.exit(1)
