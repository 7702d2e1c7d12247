"""A command is declared once, by its function, and parsed in two ways.

    @command(common="root json")
    def trace(call: Call, id: str, *, limit: Count = 0) -> None: ...

Parameters before `*` are positional arguments, and those after it are flags. The name in each annotation, such as
`Count`, picks the function that converts the typed text. The help comes from the docstring.

There are two parsers because importing Typer takes ten times as long as sending a message:

1. `Command.normalize` rewrites the arguments into one spelling. Go AMQ accepts several, such as `-json` and `--json=1`.
2. `Command.parse` reads that spelling. It handles only correct calls, and gives up on anything else.
3. For help, completion and every mistake, `amq.cli.full` builds a Typer app from the same declaration.
"""

from __future__ import annotations

from amq.base.errors import AmqError, NotFoundError, UsageError
from amq.toolkit.call import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeAlias, TypeVar

    Function = TypeVar("Function", bound=Callable[..., int | None])

Count: TypeAlias = int  # Zero or more.
Duration: TypeAlias = float  # Seconds, zero or more.
Period: TypeAlias = float  # Seconds, more than zero.
Switch: TypeAlias = bool  # On unless it is given as --flag=false.
Name: TypeAlias = str  # Not blank.
Words: TypeAlias = "Sequence[str]"  # Split at commas and spaces; repeats add up.
Repeated: TypeAlias = "Sequence[str]"  # One value each time.
Files: TypeAlias = "Sequence[str]"  # As Repeated, and also takes the words that follow it.

# The spellings that Go's `strconv.ParseBool` accepts.
_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")
# These take `--timeout 30` as their MCP tools take 30: in seconds. Go AMQ's commands refuse a number without a unit.
_TIMEOUT_IN_SECONDS = ("recv", "ask")
# The flags that go into a `Call`, each with its type and default.
_COMMON = {
    "root": ("Name", None),
    "me": ("str", None),
    "json": ("bool", False),
    "strict": ("bool", False),
    "ignore_session_pin": ("bool", False),
}
# For each function under `@command`: its common flags, and the arguments `ours`, `runs_program`, `first` and `wrap`.
_declared: dict[object, tuple[str, bool, bool, Any, Any]] = {}


def command(
    *,
    common: str = "root me json strict",
    ours: bool = False,
    checks_pin: bool = False,
    runs_program: bool = False,
    first: type | None = None,
    wrap: type | None = None,
) -> Callable[[Function], Function]:
    """Declare a function as a command.

    - `common` lists the flags of `Call` that it takes.
    - `ours` says that Go AMQ has no such command. Under --json its errors are then JSON too.
    - `checks_pin` adds --ignore-session-pin, for a command that refuses to leave the terminal's session.
    - `runs_program` makes the first positional argument end the flags, since the rest belong to that program.
    - `first` is a class whose keyword arguments are flags that several commands share. The function's first argument
      is then an instance of it, made from the `Call`.
    - `wrap` is a class that wraps the `Call` before that. A layer's command gets the public `amq.layer.Call` this way.
    """

    def register(function: Function) -> Function:
        flags = f"ignore_session_pin {common}" if checks_pin else common
        _declared[function] = (flags, ours, runs_program, first, wrap)
        return function

    return register


def _count(word: str) -> int:
    digits = word.lstrip("+-")
    try:
        # As in Go, a leading zero means octal.
        number = int(word, 8 if digits[:1] == "0" and digits.isdigit() else 0)
    except ValueError:
        number = -1
    if not (0 <= number < 2**63 and word.isascii() and word == word.strip()):
        raise ValueError(f"{word!r} is not a count; give a whole number, 0 or more")
    return number


def _duration(word: str) -> float:
    from amq.base import clock

    if (seconds := clock.parse_duration(word)) < 0:
        raise ValueError(f"{word!r} is negative; give a duration such as 30s")
    return seconds


def _period(word: str) -> float:
    if not (seconds := _duration(word)):
        raise ValueError("it must be longer than 0; give a duration such as 5m")
    return seconds


def _switch(word: str) -> bool:
    if word not in _TRUE + _FALSE:
        raise ValueError(f"{word!r} is neither true nor false")
    return word in _TRUE


def _name(word: str) -> str:
    if not word.strip():
        raise ValueError("it is empty; give a value or leave the flag out")
    return word


CONVERTERS: dict[str, Callable[[str], Any]] = {
    "Count": _count,
    "Duration": _duration,
    "Period": _period,
    "Name": _name,
    "Switch": _switch,
}


class Parameter:
    """One flag or positional argument. `kind` is the name of its type, and `many` says that its value is a list."""

    def __init__(self, name: str, annotation: str, default: object) -> None:
        if not isinstance(annotation, str):
            raise TypeError(f"{name}: a command's module must begin with `from __future__ import annotations`")
        self.name = name
        self.flag = "--" + name.rstrip("_").replace("_", "-")
        self.kind = annotation.removesuffix(" | None").rpartition(".")[2]  # A layer writes `layer.Count`.
        self.default = default
        self.many = self.kind in ("Words", "Repeated", "Files")
        if not (self.many or self.kind in ("str", "bool", *CONVERTERS)):
            raise TypeError(f"{name}: a command cannot take {annotation}; use str, bool, or a type such as Count")
        self.convert = CONVERTERS.get(self.kind, str)


def _flags(function: Any) -> list[Parameter]:
    """The keyword-only parameters. They are read from the function itself, since importing `inspect` is slow."""
    defaults = function.__kwdefaults__ or {}
    return [Parameter(name, function.__annotations__[name], default) for name, default in defaults.items()]


class Command:
    """A declared command, imported from its `place`, which is "module.function".

    `words` are its positional parameters, of which the first `required` have no default. `flags` are by `--name`.
    """

    def __init__(self, name: str, place: str) -> None:
        module, _, attribute = place.rpartition(".")
        self.name = name
        self.function = function = getattr(__import__(module, fromlist=[attribute]), attribute)
        if function not in _declared:
            raise TypeError(f"{place} is not declared as a command")
        common, self.ours, self.runs_program, self.first, self._wrap = _declared[function]
        types, code = function.__annotations__, function.__code__
        words = code.co_varnames[1 : code.co_argcount]
        self.required = len(words) - len(function.__defaults__ or ())
        defaults = [None] * self.required + list(function.__defaults__ or ())
        self.words = [Parameter(word, types[word], default) for word, default in zip(words, defaults, strict=True)]
        self._common = common.split()
        self._shared = _flags(self.first.__init__) if self.first else []
        flags = [*self._shared, *_flags(function)]
        flags += [Parameter(key, *_COMMON[key]) for key in self._common]
        self.flags = {flag.flag: flag for flag in flags}

    def _begins_with_an_id(self) -> bool:
        """Some commands have --id, so people type it for the others too. Go AMQ's own commands refuse it."""
        return self.ours and bool(self.words) and self.words[0].name in ("id", "ids", "target")

    def normalize(self, words: list[str]) -> tuple[list[str], bool]:
        """Rewrite the arguments as: each flag as `--name=value` or `--name`, then `--`, then the positional ones.

        Also returns whether --json is among them. A flag that is unknown or lacks its value is kept as it was typed,
        for Typer to report.
        """
        flags: list[str] = []
        positional: list[str] = []
        remaining = list(reversed(words))  # So that `pop` gives the next one.
        while remaining:
            word = remaining.pop()
            if word == "--":
                positional += reversed(remaining)
                break
            if word == "-" or not word.startswith("-"):
                positional.append(word)
                if self.runs_program:
                    for_program = list(reversed(remaining))
                    if "--" in for_program:
                        for_program.remove("--")  # The first one only separates amq's arguments from the program's.
                    positional += for_program
                    break
                continue
            name, equals, value = word.partition("=")
            name = name if name.startswith("--") else f"-{name}"  # As in Go, -json means --json.
            flag = self.flags.get(name)
            if name in ("--h", "--help"):
                return ["--help"], False
            if name == "--no-update-check":  # Go AMQ's scripts may pass it. amq never checks for updates.
                continue
            if flag is None and name == "--id" and self._begins_with_an_id() and (equals or remaining):
                positional.append(value if equals else remaining.pop())
            elif flag is None:
                flags.append(name + equals + value)
            elif flag.kind == "bool":
                flags = [other for other in flags if other != name]  # A later --name=false undoes it.
                if not equals or value in _TRUE:
                    flags.append(name)
                elif value not in _FALSE:
                    flags.append(f"{name}={value}")
            elif flag.kind == "Switch":
                flags.append(f"{name}={value if equals else 'true'}")
            elif equals or remaining:
                value = value if equals else remaining.pop()
                if name == "--timeout" and self.name in _TIMEOUT_IN_SECONDS and value.isdecimal():
                    value += "s"
                flags.append(f"{name}={value}")
                while flag.kind == "Files" and remaining and not remaining[-1].startswith("-"):
                    flags.append(f"{name}={remaining.pop()}")
            else:
                return [*flags, name], "--json" in flags
        return [*flags, "--", *positional], "--json" in flags

    def parse(self, normal: list[str]) -> dict[str, Any] | None:
        """The value of every parameter, from what `normalize` gave. None for any mistake, which Typer then reports."""
        if "--" not in normal:
            return None
        separator = normal.index("--")
        given: dict[Parameter, list[str]] = {}
        for word in normal[:separator]:
            name, equals, value = word.partition("=")
            flag = self.flags.get(name)
            if flag is None:
                return None
            takes_value = flag.kind != "bool"
            if takes_value != bool(equals):
                return None
            given.setdefault(flag, []).append(value)
        positional = normal[separator + 1 :]
        if len(positional) < self.required:
            return None
        for parameter in self.words:
            if positional:
                taken = len(positional) if parameter.many else 1
                given[parameter], positional = positional[:taken], positional[taken:]
        if positional:
            return None
        try:
            return self.values(given)
        except UsageError:
            return None

    def values(self, given: dict[Parameter, list[str]]) -> dict[str, Any]:
        """Convert the typed texts, and fill in defaults. If a flag is repeated, a list gets all; else the last wins."""
        values = {parameter.name: parameter.default for parameter in (*self.words, *self.flags.values())}
        for parameter, words in given.items():
            if parameter.kind == "Words":
                words = " ".join(words).replace(",", " ").split()
            try:
                converted = [True if parameter.kind == "bool" else parameter.convert(word) for word in words]
            except ValueError as error:
                raise UsageError(f"{parameter.flag}: {error}") from None
            values[parameter.name] = converted if parameter.many else converted[-1]
        return values

    def run(self, values: dict[str, Any]) -> int:
        """Call the command's function with these values, and return its exit status."""
        call = Call(**{key: values.pop(key) for key in self._common})
        if self._wrap:
            call = self._wrap(call)
        shared = {flag.name: values.pop(flag.name) for flag in self._shared}
        try:
            return self.function(self.first(call, **shared) if self.first else call, **values) or 0
        except AmqError as error:
            # Without a queue, Go AMQ's commands exit 5 inside a Git checkout and 1 elsewhere. Ours say "not found".
            if self.ours and error.code == "no_root":
                error.exit_status = NotFoundError.exit_status
            raise
