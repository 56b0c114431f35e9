"""What the files that people edit have in common. Every complaint names the file and the line."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError
from typing_extensions import Self

from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError, suggest
from torchfork.util.yamlfile import Location

T = TypeVar("T")
_FORMAT = "1"
_SHAPES = {"tuple_type": "a list", "dict_type": "a mapping of 'key: value' lines"}
_SHAPES["model_type"] = _SHAPES["dict_type"]


def parsed(parse: Callable[[str], object], expected: str) -> PlainValidator:
    """Take text through `parse`, whose `ValueError` becomes a complaint that names `expected`."""

    def validate(value: object) -> object:
        if not isinstance(value, str) or not value.strip():
            raise ValueError("must be text, and not empty")
        try:
            return parse(value.strip())
        except ValueError:
            raise ValueError(f"must be {expected}, not {value.strip()!r}") from None

    return PlainValidator(validate)


def matching(pattern: str, expected: str, convert: Callable[[str], object] = str) -> PlainValidator:
    def parse(text: str) -> object:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return convert(text)

    return parsed(parse, expected)


def derived(default: T) -> T:
    """Declare a field that is no key of the file, but follows from it."""
    return Field(default, exclude=True)


Text = Annotated[str, parsed(str, "text")]
Count = Annotated[int, matching("[1-9][0-9]*", "a positive whole number", int)]
Flag = Annotated[bool, matching("(?i)true|false", "true or false", lambda t: t.lower() == "true")]


class Invalid(Exception):
    """A part of a file does not fit the rest of it, or what lies beside it."""

    def __init__(self, cause: str, *location: str | int) -> None:
        super().__init__(cause)
        self.location = location


class Model(BaseModel):
    """A mapping with a fixed set of keys."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: object) -> object:
        known = [f.alias or name for name, f in cls.model_fields.items() if not f.exclude]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                raise PydanticCustomError("unknown", "", {"key": key, "known": known})
        return data

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ConfigFile(Model):
    format: Text
    path: Path = derived(Path())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            data, root = yamlfile.read(path)
        except yamlfile.Unreadable as error:
            raise ConfigError(f"{path}{f':{error.line}' if error.line else ''}: {error}") from None
        if root is None:
            raise ConfigError(f"{path}: the file is empty; it must begin with 'format: {_FORMAT}'")
        try:
            return cls._validate(data).replace(path=path).completed()
        except Invalid as error:
            key, _ = yamlfile.walk(root, error.location)[-1]
            raise ConfigError(f"{path}:{key.start_mark.line + 1}: {error}") from None

    def completed(self) -> Self:
        """Check the file as a whole, and fill in what is derived. Raises `Invalid`."""
        return self

    @classmethod
    def _validate(cls, data: object) -> Self:
        # The format comes first: a newer one is the reason for any key that we do not know.
        if isinstance(data, dict) and (found := data.get("format") or _FORMAT) != _FORMAT:
            raise Invalid(f"this torchfork reads format {_FORMAT}, not {found!s:.20}", "format")
        try:
            return cls.model_validate(data)
        except ValidationError as errors:
            raise _explain(errors.errors()[0]) from None


class Entry(Model):
    name: str = derived("")  # its key


E = TypeVar("E", bound=Entry)


class Catalogue(ConfigFile, Generic[E]):
    """A file of named entries, of which one is the default."""

    noun: ClassVar[str]  # the entries stand under its plural
    names: ClassVar[tuple[str, str]]  # the pattern of a name, and its characters in words

    default_name: Text = Field(alias="default")
    by_name: dict[str, E]

    @property
    def default(self) -> E:
        return self.by_name[self.default_name]

    def find(self, name: str) -> E | None:
        return self.by_name.get(name)

    def named(self, name: str | None) -> E:
        """Return the entry called `name`, or the default if no name is given."""
        if entry := self.find(name or self.default_name):
            return entry
        hint = suggest(str(name), self.by_name)
        raise ConfigError(f"{self.path} has no {self.noun} '{name}'. {hint}")

    def completed(self) -> Self:
        pattern, characters = self.names
        for name in self.by_name:
            if not re.fullmatch(pattern, name):
                cause = f"the name '{name}' may hold only {characters}"
                raise Invalid(cause, f"{self.noun}s", name)
        if (default := self.default_name) not in self.by_name:
            hint = suggest(default, self.by_name)
            raise Invalid(f"the default, '{default}', is not a {self.noun}. {hint}", "default")
        return self.replace(by_name={k: e.replace(name=k) for k, e in self.by_name.items()})


def _explain(error: ErrorDetails) -> Invalid:
    kind, location, details = error["type"], error["loc"], error.get("ctx", {})
    if kind == "missing":
        return Invalid(f"{_name(location[:-1])} lacks the key '{location[-1]}'", *location)
    if kind == "unknown":
        key, hint = details["key"], suggest(details["key"], details["known"])
        return Invalid(f"unknown key '{key}' in {_name(location)}. {hint}", *location, key)
    fault = f"must be {_SHAPES[kind]}" if kind in _SHAPES else details.get("error", error["msg"])
    return Invalid(f"{_name(location)} {fault}", *location)


def _name(location: Location) -> str:
    if not location:
        return "the file"
    *above, last = location
    return f"an entry of {_name(above)}" if isinstance(last, int) else f"'{last}'"
