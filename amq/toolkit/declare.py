"""A command is declared once, by its function, and parsed in two ways.

    @command(common="root json")
    def trace(call: Call, id: str, *, limit: Count = 0) -> None: ...

Parameters before `*` are positional words and those after it are flags. An annotation, read as text, picks
the converter. Help comes from the docstring.

Importing Typer takes ten times as long as sending a message. So `normalize` turns Go's flag habits into one
normal form, `parse` reads that form when it is well made, and `amq.cli.full` builds a Typer app from the same
declaration for help, completion and every mistake.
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

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")
_COMMON = {"root": ("Name", None), "me": ("str", None), "json": ("bool", False), "strict": ("bool", False)}
_COMMON |= {"ignore_session_pin": ("bool", False)}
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
    """`ours` marks a command that Go AMQ lacks: under --json it fails in JSON.

    A command that `checks_pin` takes --ignore-session-pin, which its Call then heeds.
    With `runs_program`, the first positional word ends the flags; elsewhere the two may be mixed.
    `first` is a class whose flags several commands share. It is made from the Call, and passed in its place.
    `wrap` is made from the Call before that: a layer's command gets the public `amq.layer.Call`.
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
    defaults = function.__kwdefaults__ or {}
    return [Parameter(name, function.__annotations__[name], default) for name, default in defaults.items()]


class Command:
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

    def normalize(self, words: list[str]) -> tuple[list[str], bool]:
        """The normal form, and whether it asks for JSON: `--flag=value` and `--switch`, `--`, other words.

        What cannot be put that way stays as it is, for Typer to refuse.
        """
        normal: list[str] = []
        rest: list[str] = []
        queue = words[::-1]
        while queue:
            word = queue.pop()
            if word == "--":
                rest += queue[::-1]
                break
            if word == "-" or not word.startswith("-"):
                rest.append(word)
                if self.runs_program:
                    if "--" in queue:
                        queue.pop(len(queue) - 1 - queue[::-1].index("--"))
                    rest += queue[::-1]
                    break
                continue
            name, equals, value = word.partition("=")
            name = name if name.startswith("--") else f"-{name}"
            flag = self.flags.get(name)
            if name in ("--h", "--help"):
                return ["--help"], False
            if name == "--no-update-check":
                continue
            if flag is None:
                normal.append(name + equals + value)
            elif flag.kind == "bool":
                normal = [other for other in normal if other != name]
                if not equals or value in _TRUE:
                    normal.append(name)
                elif value not in _FALSE:
                    normal.append(f"{name}={value}")
            elif flag.kind == "Switch":
                normal.append(f"{name}={value if equals else 'true'}")
            elif equals or queue:
                normal.append(f"{name}={value if equals else queue.pop()}")
                while flag.kind == "Files" and queue and not queue[-1].startswith("-"):
                    normal.append(f"{name}={queue.pop()}")
            else:
                return [*normal, name], "--json" in normal
        return [*normal, "--", *rest], "--json" in normal

    def parse(self, normal: list[str]) -> dict[str, Any] | None:
        """The value of every parameter, or None if the call is not well made."""
        if "--" not in normal:
            return None
        end = normal.index("--")
        given: dict[Parameter, list[str]] = {}
        for word in normal[:end]:
            name, equals, value = word.partition("=")
            flag = self.flags.get(name)
            if flag is None or (flag.kind == "bool") == bool(equals):
                return None
            given.setdefault(flag, []).append(value)
        rest = normal[end + 1 :]
        if len(rest) < self.required:
            return None
        for parameter in self.words:
            if rest:
                given[parameter], rest = (rest, []) if parameter.many else (rest[:1], rest[1:])
        if rest:
            return None
        try:
            return self.values(given)
        except UsageError:
            return None  # Typer parses the call again, and reports the mistake.

    def values(self, given: dict[Parameter, list[str]]) -> dict[str, Any]:
        """Convert what was typed. Lists add up; otherwise the last repeat wins."""
        values = {parameter.name: parameter.default for parameter in (*self.words, *self.flags.values())}
        for parameter, words in given.items():
            if parameter.kind == "Words":
                words = " ".join(words).replace(",", " ").split()
            try:
                converted = [parameter.kind == "bool" or parameter.convert(word) for word in words]
            except ValueError as error:
                raise UsageError(f"{parameter.flag}: {error}") from None
            values[parameter.name] = converted if parameter.many else converted[-1]
        return values

    def run(self, values: dict[str, Any]) -> int:
        call = Call(**{key: values.pop(key) for key in self._common})
        if self._wrap:
            call = self._wrap(call)
        shared = {flag.name: values.pop(flag.name) for flag in self._shared}
        try:
            return self.function(self.first(call, **shared) if self.first else call, **values) or 0
        except AmqError as error:
            if self.ours and error.code == "no_root":  # In its own commands, Go AMQ has 5 in a checkout, and else 1.
                error.exit_status = NotFoundError.exit_status
            raise
