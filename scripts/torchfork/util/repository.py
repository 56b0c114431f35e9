"""A git repository, driven so that no setting of the user's changes a result."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchfork.util import files, process
from torchfork.util.errors import CommandError, MachineError
from torchfork.util.logger import log
from torchfork.util.machine import install_hint

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # or a missing git fails this import
import git

_OLDEST_GIT = (2, 32)  # for GIT_CONFIG_GLOBAL and `apply --cached --3way`
_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.hooksPath": os.devnull,
    "core.looseCompression": "1",
}


@dataclass(frozen=True)
class Author:
    name: str = "torchfork"
    email: str = "torchfork@localhost"
    date: str = "2000-01-01T00:00:00+0000"

    def environment(self, role: str) -> dict[str, str]:
        return {f"GIT_{role}_{key.upper()}": value for key, value in vars(self).items()}


TOOL = Author()


def check_git() -> None:
    if not shutil.which("git"):
        raise MachineError(f"git not found. {install_hint('git')}")
    if git.Git().version_info < _OLDEST_GIT:
        oldest = ".".join(map(str, _OLDEST_GIT))
        raise MachineError(f"{git.Git().version()} is too old: {oldest} or later is needed.")


@dataclass(frozen=True)
class Repository:
    path: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def create(cls, folder: Path, *options: str, **info: str) -> Repository:
        """Make an empty repository. `info` has the files of `.git/info`, such as `exclude`."""
        cls(folder).run("init", "--template=", *options)
        for name, text in info.items():
            files.write(folder / ".git/info" / name, text.encode())
        return cls(folder)

    def run(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        """Run git and return its output, byte for byte."""
        settings = [word for item in _SETTINGS.items() for word in ("-c", "=".join(item))]
        env = {
            # Spelled out, or git could act on a checkout that encloses the work folder.
            "GIT_DIR": str(self.path / ".git"),
            "GIT_WORK_TREE": str(self.path),
            "GIT_INDEX_FILE": str(self.path / ".git/index"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_COUNT": "0",
            "GIT_CONFIG_PARAMETERS": "",
            "GIT_DIFF_OPTS": "",
            "GIT_OPTIONAL_LOCKS": "0",  # a killed `git status` would leave its lock behind
            "GIT_LITERAL_PATHSPECS": "1",
            **TOOL.environment("AUTHOR"),
            **TOOL.environment("COMMITTER"),
            **self.env,
        }
        command = process.quote("git", "-C", self.path, *arguments)
        log.debug("+ %s", command)
        with tempfile.TemporaryFile() as stream:
            stream.write(stdin)
            stream.seek(0)
            status, output, errors = git.Git(env["GIT_WORK_TREE"]).execute(
                ["git", *settings, *map(str, arguments)],
                istream=stream,
                env=env,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if status != 0:
            raise CommandError(f"exit status {status} from {command}\n{errors.strip()}")
        return bytes(output)

    def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).strip()

    def fields(self, *arguments: str | Path, stdin: bytes = b"") -> list[str]:
        """Run a command that has `-z` among its arguments, and split its output."""
        return os.fsdecode(self.run(*arguments, stdin=stdin)).split("\0")[:-1]

    def succeeds(self, *arguments: str | Path, stdin: bytes = b"") -> bool:
        try:
            self.run(*arguments, stdin=stdin)
        except CommandError:
            return False
        return True

    def resolve(self, revision: str) -> str:
        return self.text("rev-parse", "--verify", revision)

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", ancestor, descendant)

    def changes(self, old: str, new: str) -> dict[str, str]:
        """Map each path that differs to A (added), D (deleted), M (modified) or T (type)."""
        fields = self.fields("diff-tree", "-r", "-z", "--name-status", old, new)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def line_counts(self, diff: bytes, *options: str) -> list[list[str]]:
        """Return, for each file of `diff`, the lines that it adds and removes, and the path."""
        rows = self.fields("apply", "--numstat", "-z", *options, stdin=diff)
        return [row.split("\t", 2) for row in rows]

    def read_message(self, commit: str) -> tuple[Author, str, str]:
        """Return the author, the subject and the whole message."""
        *author, subject, message = self.fields(
            "log", "-1", "-z", "--format=%an%x00%ae%x00%aI%x00%s%x00%B", commit
        )
        return Author(*author), subject, message

    def remove_stale_locks(self) -> None:
        """Remove what a killed git left. The caller holds our own lock, so no other is writing."""
        for lock in (*self.path.glob(".git/*.lock"), *self.path.glob(".git/refs/**/*.lock")):
            lock.unlink()

    def commit_index(self, message: str, *, parent: str | None, author: Author = TOOL) -> str:
        """Commit the index, moving no branch. The same arguments give the same commit."""
        parents = ["-p", parent] if parent else []
        signed = self.with_env(author.environment("AUTHOR"))
        tree = self.text("write-tree")
        return signed.text("commit-tree", *parents, tree, stdin=os.fsencode(message.strip() + "\n"))

    def store_folder(self, folder: Path, *options: str) -> str:
        """Return a tree object of the files in `folder`. `options` are for `git add`."""
        with self.scratch_index() as index:
            if folder.is_dir():
                index.with_env({"GIT_WORK_TREE": str(folder)}).run("add", "--all", *options)
            return index.text("write-tree")

    def write_folder(self, commit: str, folder: Path) -> None:
        with self.scratch_index() as index:
            index.with_env({"GIT_WORK_TREE": str(folder)}).run("read-tree", "--reset", "-u", commit)

    def list_files(self, tree: str, *paths: str) -> dict[str, str]:
        """Map each path of a commit or tree object to its mode, type and object, in one string."""
        rows = (
            row.partition("\t") for row in self.fields("ls-tree", "-r", "-z", tree, "--", *paths)
        )
        return {path: entry for entry, _, path in rows}

    def with_env(self, env: Mapping[str, str]) -> Repository:
        return replace(self, env={**self.env, **env})

    @contextmanager
    def scratch_index(self) -> Iterator[Repository]:
        """Yield this repository with an empty index of its own."""
        with tempfile.TemporaryDirectory(prefix="torchfork-") as folder:
            yield self.with_env({"GIT_INDEX_FILE": str(Path(folder, "index"))})

    @property
    def index_file(self) -> Path:
        return Path(self.env.get("GIT_INDEX_FILE", self.path / ".git/index"))
