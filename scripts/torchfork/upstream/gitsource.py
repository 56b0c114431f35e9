"""Upstream's git at one commit, with its submodules.

Every repository is fetched to a depth of one, into a single store that outlives the run. So an
interrupted fetch goes on with the next submodule, and a new pin fetches only those that moved.
"""

from functools import partial
from pathlib import Path

from torchfork.util import files, process
from torchfork.util.errors import SourceError
from torchfork.util.repository import Repository


def fetch(url: str, commit: str, folder: Path, cache: Path, *, offline: bool) -> None:
    """Write the files of `commit` to `folder`. `url` may be the path of a local clone."""
    store = open_store(cache / "git")
    with files.locked(store.path):
        _export(store, url, commit, folder, offline=offline)


def open_store(folder: Path) -> Repository:
    """Return a repository without working files. Its writers hold `files.locked(folder)`."""
    create = partial(Repository.create, attributes="* -text -ident -filter\n")
    return Repository(files.ensure_directory(folder, create))


def fetch_into(store: Repository, url: str, option: str, *refspecs: str, remedy: str) -> None:
    store.remove_stale_locks()
    # Not through `store`: this needs the user's proxy, credentials and `insteadOf` rules.
    process.run(
        ["git", f"--git-dir={store.path / '.git'}", "fetch", option, "--no-tags"]
        + ["--no-recurse-submodules", "--no-auto-gc", "--", url, *refspecs],
        remedy=remedy,
    )


def _export(store: Repository, url: str, commit: str, folder: Path, *, offline: bool) -> None:
    reference = f"refs/fetched/{commit}"
    if not store.succeeds("rev-parse", "--verify", reference):
        if offline and not Path(url).exists():
            raise SourceError(f"{url} is needed, and TORCHFORK_OFFLINE is set. Unset it.")
        fetch_into(
            store,
            url,
            "--depth=1",
            f"{commit}:{reference}",
            remedy="The same command goes on from here. --mirror names another repository or a "
            "local clone; git's url.<base>.insteadOf setting redirects the submodules.",
        )
    folder.mkdir(parents=True, exist_ok=True)
    store.write_folder(commit, folder)

    entries = store.list_files(commit).items()
    submodules = {path: entry.split()[2] for path, entry in entries if entry.startswith("160000")}
    urls = _submodule_urls(store, commit) if submodules else {}
    for path, pinned in submodules.items():
        if path in urls:  # as for git, a link that .gitmodules does not list stays an empty folder
            location = _locate(url, path, urls[path], pinned)
            _export(store, location, pinned, folder / path, offline=offline)


def _submodule_urls(store: Repository, commit: str) -> dict[str, str]:
    """Map the path of each submodule to its address."""
    if not store.succeeds("cat-file", "-e", f"{commit}:.gitmodules"):
        return {}
    entries = store.fields("config", "-z", "--list", f"--blob={commit}:.gitmodules")
    settings = dict(entry.partition("\n")[::2] for entry in entries)
    return {
        path: settings[f"{key.removesuffix('.path')}.url"]
        for key, path in settings.items()
        if key.endswith(".path")
    }


def _locate(parent: str, path: str, url: str, commit: str) -> str:
    """Return where to fetch a submodule from: the local clone if it has the commit, else `url`."""
    local = Path(parent, path)
    if (local / ".git").exists() and Repository(local).succeeds("cat-file", "-e", commit):
        return str(local)
    if not url.startswith(("./", "../")):
        return url
    parent, url = parent.rstrip("/"), url.removeprefix("./")
    while url.startswith("../"):
        parent, url = parent.rpartition("/")[0], url.removeprefix("../")
    return f"{parent}/{url}"
