"""Look into one agent's boxes without changing them."""

from __future__ import annotations

import os
import stat
import time

from amq.base import clock, codec, fs, message
from amq.base.errors import AmqError, NotFoundError, Step, UsageError, describe
from amq.base.message import Corrupt, Message, id_of
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

    from amq.base.cache import Stamp
    from amq.base.codec import Json

PATHS = {"new": "inbox/new", "held": "inbox/held", "cur": "inbox/cur", "sent": "outbox/sent"}
ALL = tuple(PATHS)  # The order in which mail moves, so that a scan cannot miss it.
WITHDRAWN = "inbox/withdrawn"  # Mail that was cancelled, passed on or expired before it was read.
ALL_AND_WITHDRAWN = (*ALL, WITHDRAWN)
RECEIVED_AND_WITHDRAWN = ("new", "held", "cur", WITHDRAWN)
LEASED = "leased"  # In `inbox/held`, beside a numbered directory for each reader that is showing mail.
SHORT = 8  # Characters in a short id.
_LONG_LISTING = 50
_MANY_FILES = 500
_LARGE_DIRECTORY = 32_768  # Bytes. On ext4, that is a few hundred messages.
_long_listings: dict[str, tuple[Stamp, dict[str, list[str]]]] = {}  # By directory; see `_find_held`.


def file_name(message_id: str) -> str:
    """The name of the file for an id that a user gave."""
    name = message.check_id(message_id)
    return name if name.endswith(".md") else f"{name}.md"


def names(directory: str, warn: Callable[[str], None] | None = None) -> list[str]:
    """The message files in a directory. One that cannot be listed is an error, never an empty one."""
    file_names = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                name = entry.name
                if name.endswith(".md") and name[0] != ".":
                    if entry.is_file(follow_symlinks=False):
                        file_names.append(name)
                    elif warn and not entry.is_dir(follow_symlinks=False) and fs.exists(entry.path):
                        warn(f"{entry.path} is not a regular file, so it is not mail; remove it")
    except FileNotFoundError:
        pass  # A box is made when it is first needed.
    return file_names


def named_as_mail(listed: Iterable[str]) -> list[str]:
    """Those of these names that a message's file may have."""
    return [name for name in listed if name.endswith(".md") and name[0] != "."]


def only_mail(directory: str, listed: Collection[str]) -> list[str]:
    """The message files among some names from `os.listdir`, which is quicker than `names` where few are wanted."""
    if len(listed) > 100:
        return list(set(names(directory)).intersection(listed))
    return [name for name in named_as_mail(listed) if stat.S_ISREG(fs.mode_of(f"{directory}/{name}"))]


def directory(mailbox_dir: str, box: str) -> str:
    """The path of a box, or "" if it is missing. Raises AmqError for a symlink on the way."""
    path = f"{mailbox_dir}/{PATHS.get(box, box)}"
    return path if layout.real_mailbox(mailbox_dir) and all(map(layout.real_dir, (os.path.dirname(path), path))) else ""


class Held:
    """A file under `inbox/held`. A lease is written into its name, so one rename changes it."""

    __slots__ = ("attempt", "deadline", "directory", "name")

    def __init__(self, directory: str, name: str, attempt: int = 0, deadline: int = 0) -> None:
        self.directory = directory
        self.name = name
        self.attempt = attempt  # 0 if it is not leased.
        self.deadline = deadline  # Milliseconds since 1970.

    @property
    def path(self) -> str:
        return f"{self.directory}/{self.name}" + (f"~{self.attempt}~{self.deadline}" if self.attempt else "")

    def expired(self) -> bool:
        return self.deadline <= time.time() * 1000

    def expiry(self) -> str:
        return clock.stamp(self.deadline * 1_000_000)


def _held_file(holder: str, file: str) -> Held | None:
    """None for a file that is no mail, such as the backup a.md~1. A leased file is called NAME~ATTEMPT~DEADLINE."""
    name, *lease = [file] if file.endswith(".md") else file.rsplit("~", 2)
    if not (name.endswith(".md") and name[0] != "." and all(n.isascii() and n.isdigit() for n in lease)):
        return None
    entry = Held(holder, name, *map(int, lease))
    return entry if entry.path == f"{holder}/{file}" else None


def held_in(holder: str) -> list[Held]:
    """The mail in one directory of `inbox/held`."""
    with os.scandir(holder) as files:
        entries = (_held_file(holder, file.name) for file in files if file.is_file(follow_symlinks=False))
        return [entry for entry in entries if entry]


def _copies_among(holder: str, files: Iterable[str], name: str) -> list[Held]:
    """Those of these files of a directory of `inbox/held` that are the message `name`. They may have moved on."""
    entries = (_held_file(holder, file) for file in files if file.startswith(name))
    named = (entry for entry in entries if entry and entry.name == name)
    return [entry for entry in named if stat.S_IFMT(fs.mode_of(entry.path)) in (stat.S_IFREG, 0)]


def _find_held(holder: str, name: str) -> list[Held]:
    """One message in one directory of `inbox/held`.

    A leased file's name has its deadline, so finding it takes a listing. A long listing is remembered, or looking up
    each of many leases would take quadratic time.
    """
    stem = name.partition("~")[0]
    if not (remembered := _long_listings.get(holder)):
        files = os.listdir(holder)
        if len(files) > _LONG_LISTING:
            if len(_long_listings) > _LONG_LISTING:
                _long_listings.clear()
            _long_listings[holder] = (None, {})  # Only a second look-up makes it worth remembering.
        return _copies_among(holder, files, name)
    from amq.base import cache

    old_stamp, files_by_stem = remembered
    entries = _copies_among(holder, files_by_stem.get(stem, ()), name)
    if entries and fs.exists(entries[0].path):
        return entries
    if cache.holds(old_stamp, stamp := cache.stamp([holder])):
        return entries
    files_by_stem = {}
    for file in os.listdir(holder):
        files_by_stem.setdefault(file.partition("~")[0], []).append(file)
    _long_listings[holder] = (stamp, files_by_stem)
    return _copies_among(holder, files_by_stem.get(stem, ()), name)


def holders(mailbox_dir: str) -> list[str]:
    """The readers' numbered directories, then that of the leases: the order in which mail moves."""
    held = directory(mailbox_dir, "held")
    return [f"{held}/{n}" for n in layout.subdirectories(held) if n.isdigit() or n == LEASED] if held else []


def held(mailbox_dir: str, only: str = "") -> list[Held]:
    """What readers hold; with `only`, just the message of that file name.

    A directory that cannot be listed is reported by those who recover mail.
    """
    listable = (holder for holder in holders(mailbox_dir) if os.access(holder, os.R_OK))
    return [entry for holder in listable for entry in (_find_held(holder, only) if only else held_in(holder))]


def lease_of(mailbox_dir: str, name: str) -> Held | None:
    return next((entry for entry in held(mailbox_dir, name) if entry.attempt), None)


def count_leases(mailbox_dir: str) -> int:
    return len([entry for entry in held(mailbox_dir) if entry.attempt and not entry.expired()])


def files(mailbox_dir: str, box: str, warn: Callable[[str], None] | None = None) -> list[tuple[str, str]]:
    """The name and path of each message in a box."""
    if box == "held":
        return [(entry.name, entry.path) for entry in held(mailbox_dir)]
    path = directory(mailbox_dir, box)
    return [(name, f"{path}/{name}") for name in names(path, warn)] if path else []


def load_to_show(path: str, name: str, *, body: bool = True) -> Message:
    """As `message.load`, for a file in a box. It also finds out whether the message is the person's."""
    mail = message.load(path, name, body=body)
    if mail.origin != layout.HUMAN:
        return mail
    from amq.mail.mailbox import by_person

    return by_person.checked(path, mail)


def reload_to_show(mailbox_dir: str, mail: Message) -> Message:
    """For received mail that a listing or a cache gave: the same, with `by_person` set if it is the person's."""
    try:
        return fetch(mailbox_dir, mail._name, RECEIVED_AND_WITHDRAWN)[1] if mail.origin == layout.HUMAN else mail
    except (AmqError, OSError):
        return mail  # It has just been archived or damaged, and nothing vouches for it.


def scan(
    mailbox_dir: str, box: str, warn: Callable[[str], None], *, body: bool = False
) -> Iterator[tuple[str, Message]]:
    """The path and content of each good message in a box. Bad ones are reported and left."""
    for name, path in files(mailbox_dir, box, warn):
        if loaded := _load(message.load, path, name, body, warn):
            yield path, loaded


def _load(
    load: Callable[..., Message], path: str, name: str, body: bool, warn: Callable[[str], None]
) -> Message | None:
    try:
        return load(path, name, body=body)
    except FileNotFoundError:
        pass  # A reader took it meanwhile.
    except Corrupt as error:
        warn(f"skipped {path}: {error}")
    except OSError as error:
        warn(f"skipped {describe(error)}")
    return None


def headers(
    mailbox_dir: str, box: str, warn: Callable[[str], None], load: Callable[..., Message] | None = None
) -> Iterator[tuple[str, str, Json]]:
    """As `scan`, but only the name, path and header, and much faster for a large box without its own `load`."""
    place = "" if box == "held" else directory(mailbox_dir, box)
    listed = names(place, warn) if place else []
    if len(listed) > codec.BULK and not load:
        from amq.base import bulk

        for batch, batch_headers, _ in bulk.read(place, listed):
            for name, header in zip(batch, batch_headers, strict=True):
                path = f"{place}/{name}"
                if header is not None:
                    yield name, path, header
                elif item := _load(message.load, path, name, False, warn):
                    yield name, path, item.header
        return
    in_box = [(name, f"{place}/{name}") for name in listed] if place else files(mailbox_dir, box)
    for name, path in in_box:
        if item := _load(load or message.load, path, name, False, warn):
            yield name, path, item.header


def locate(mailbox_dir: str, name: str, boxes: Sequence[str]) -> tuple[str, str] | None:
    """The first of these boxes that has the file, and its path."""
    for box in boxes:
        if box == "held":
            path = next((entry.path for entry in held(mailbox_dir, name)), "")
        else:
            path = (place := directory(mailbox_dir, box)) and f"{place}/{name}"
        if path and fs.exists(path):
            return box, path
    return None


def is_withdrawn(mailbox_dir: str, name: str) -> bool:
    return fs.exists(f"{mailbox_dir}/{WITHDRAWN}/{name}")


def pick(name: str, known: Iterable[str]) -> str:
    """The one file whose name is, or ends in, a short id; "" if there is none."""
    matches = {file for file in known if file.endswith(name)}
    if len(matches) > 1 and name not in matches:
        ids = ", ".join(sorted(id_of(match) for match in matches)[:5])
        raise UsageError(f'"{id_of(name)}" is the end of several ids ({ids}); give the whole id', "ambiguous_id")
    return name if name in matches else next(iter(matches), "")


def ending_in(mailbox_dir: str, box: str, name: str) -> list[str]:
    if box == "held":
        return [entry.name for entry in held(mailbox_dir) if entry.name.endswith(name)]
    path = directory(mailbox_dir, box)
    return only_mail(path, [file for file in os.listdir(path) if file.endswith(name)]) if path else []


def expand(mailbox_dir: str, name: str, boxes: Sequence[str]) -> str:
    """The file in these boxes that a short id means. "" if there is none, or the id is whole or too short."""
    if len(name) < SHORT + len(".md") or message.is_own_id(id_of(name)):
        return ""
    return pick(name, (file for box in boxes for file in ending_in(mailbox_dir, box, name)))


def ids_in(mailbox_dir: str) -> list[str]:
    """The ids with which a short id could clash in a mailbox. Pass them to `message.short_ids` with those to show.

    A long box is not listed, so that showing mail takes no longer as the history grows. A clash that this misses is
    caught by `pick`, which names the whole ids.
    """
    ids = []
    for box in (PATHS["new"], f"{PATHS['held']}/{LEASED}", PATHS["cur"], PATHS["sent"], WITHDRAWN):
        try:
            ids += [file.rpartition(".md")[0] for file in _short_listing(f"{mailbox_dir}/{box}")]
        except OSError:
            continue  # A box is made when it is first needed, and a broken one is reported by those who read it.
    return ids


def _short_listing(folder: str) -> list[str]:
    """The names in a directory, or none if it has many."""
    if os.stat(folder).st_size > _LARGE_DIRECTORY:  # Most file systems thus spare us the listing.
        return []
    with os.scandir(folder) as entries:
        listed = [entry.name for _, entry in zip(range(_MANY_FILES), entries, strict=False)]
    return listed if len(listed) < _MANY_FILES else []


def resolve(mailbox_dir: str, message_id: str, boxes: Sequence[str] = ("new", "held", "cur")) -> str:
    """The file that an id, or its last eight or more characters, means, whatever that file is called."""
    name = file_name(message_id)
    if expanded := expand(mailbox_dir, name, boxes):
        return expanded
    # `held` comes last, since looking there takes a listing.
    if locate(mailbox_dir, name, sorted(boxes, key=lambda box: box == "held")):
        return name
    return by_header(mailbox_dir, name, [box for box in boxes if not box.startswith("dlq/")]) or name


def misnamed(mailbox_dir: str, box: str) -> dict[str, str]:
    """The files of a box that are not called `<id>.md`, by that name. It takes a listing, so try the name first."""
    from amq.mail.mailbox import renamed

    box_dir = f"{mailbox_dir}/{PATHS.get(box, box)}"
    directories = holders(mailbox_dir) if box == "held" else [box_dir]
    return renamed.in_box(box_dir, directories, lambda: files(mailbox_dir, box))


def actual_name(mailbox_dir: str, name: str, boxes: Sequence[str] = RECEIVED_AND_WITHDRAWN) -> str:
    """The file, in the first of these boxes to have one, that holds the message `<id>.md` under another name; or ""."""
    return next(filter(None, (misnamed(mailbox_dir, box).get(name) for box in boxes)), "")


def by_header(mailbox_dir: str, name: str, boxes: Sequence[str] = RECEIVED_AND_WITHDRAWN) -> str:
    """As `actual_name`, for an id of which only the end may be given."""
    if len(id_of(name)) >= SHORT:
        name = pick(name, (usual for box in boxes for usual in misnamed(mailbox_dir, box)))
    return name and actual_name(mailbox_dir, name, boxes)


def other_name(mailbox_dir: str, name: str) -> str:
    """For received mail that has two names, its file's and `<id>.md`: given one, the other. Else ""."""
    if not (located := locate(mailbox_dir, name, RECEIVED_AND_WITHDRAWN)):
        return actual_name(mailbox_dir, name)
    if message.is_own_id(id_of(name)):
        return ""
    from amq.mail.mailbox import renamed

    _, path = located
    usual = renamed.usual_name(path, name)
    # If another file has the usual name, that name means the other file.
    return "" if usual == name or locate(mailbox_dir, usual, RECEIVED_AND_WITHDRAWN) else usual


def id_in(mailbox_dir: str, name: str) -> str:
    """The id of the received message in the file `name`."""
    if message.is_own_id(id_of(name)) or not locate(mailbox_dir, name, RECEIVED_AND_WITHDRAWN):
        return id_of(name)
    return id_of(other_name(mailbox_dir, name) or name)


def _whole_id_in(mailbox_dir: str, name: str, boxes: Sequence[str]) -> str:
    """The whole id, if these boxes have the message."""
    try:
        name = resolve(mailbox_dir, name, boxes)
        return id_of(name) if locate(mailbox_dir, name, boxes) else ""
    except (AmqError, OSError):
        return ""  # This only improves the advice in another error.


def _where_else(mailbox_dir: str, name: str) -> str | Step:
    """Advice for one who has looked for a message in the wrong place."""
    from amq.mail.mailbox import receipts

    me, root = os.path.basename(mailbox_dir), os.path.dirname(os.path.dirname(mailbox_dir))
    if id := _whole_id_in(mailbox_dir, name, ("new", "held", "cur")):
        return Step(
            f"{me} received it, so `amq read --id {id}` shows it", f'{me} received it, so recv(id="{id}") shows it'
        )
    if id := _whole_id_in(mailbox_dir, name, ("sent",)):
        advice = "{} sent it, so {} says where it is"
        return Step(advice.format(me, f"`amq status {id}`"), advice.format(me, f'status(id="{id}")'))
    if id := _whole_id_in(mailbox_dir, name, (WITHDRAWN,)):
        fate = "it was cancelled, passed on or has expired, so it needs no answer"
        return Step(f"{fate}; `amq trace {id}` says more", f'{fate}; status(id="{id}") says more')
    if fs.exists(receipts.path_of(mailbox_dir, id_of(name), "dlq")):
        return "it became a dead letter, so see `amq dlq list`"
    for other in layout.rest_of_tree(root):
        if _whole_id_in(f"{other}/agents/{me}", name, ALL):
            return f"it is in another session, whose root is {other}"
    archived = "if it was archived, `amq archive restore` brings it back"
    return Step(f"`amq list` and `amq list --cur` show the ids; {archived}", f"brief and search give ids; {archived}")


def not_found(mailbox_dir: str, name: str, *, as_sender: bool = False) -> AmqError:
    me = os.path.basename(mailbox_dir)
    place = f"in {me}'s outbox" if as_sender else f"for {me}"
    return NotFoundError(f"message {id_of(name)} not found {place}", remedy=[_where_else(mailbox_dir, name)])


def fetch(mailbox_dir: str, name: str, boxes: Sequence[str]) -> tuple[str, Message]:
    """A message and its box, even if it is moving from one box to the next."""
    for _ in range(3):
        if located := locate(mailbox_dir, name, boxes):
            box, path = located
            try:
                return box, load_to_show(path, name)
            except FileNotFoundError:
                continue  # It has just moved.
            except Corrupt as error:
                raise AmqError(f"{path} is not a usable message: {error}; look at it with `cat`", error.code) from None
    raise not_found(mailbox_dir, name)
