"""Made-up pasts of upstream: a git repository of any length, and a row of release wheels."""

import hashlib
import subprocess

from fakes import NUMBERS, git, torch_wheel, write

START = {"torch/__init__.py": NUMBERS, "version.txt": "2.0.0a0\n"}
_FIRST_DATE = 1_700_000_000


def filler(number):
    """The path of one of the files that nobody patches, in folders of upstream's size."""
    return f"{('torch', 'test', 'aten')[number % 3]}/d{number % 29}/e{number % 47}/f{number}.py"


def git_history(folder, length, events=(), *, start=START, files=10, tags=(), hours=1):
    """Make a repository with `length` commits after the first. Return them all, oldest first.

    The first has `start` and `files` fillers. `events` maps the number of a commit to its message
    and its files, where None deletes one; every other commit edits a filler. `tags` maps names to
    numbers. Commits are `hours` apart, and those without an event are pull request 1000 + number.
    """
    events = dict(events)
    events[0] = ("The start", {filler(n): f"value = {n}\n" for n in range(files)} | start)
    stream = bytearray()

    def data(content):
        content = content.encode() if isinstance(content, str) else content
        stream.extend(b"data %d\n%s\n" % (len(content), content))

    for number in range(length + 1):
        routine = {filler(number * 7919 % files): f"value = {-number}\n"}
        message, contents = events.get(number, (f"Change {number} (#{1000 + number})", routine))
        date = _FIRST_DATE + number * hours * 3600
        stream += f"commit refs/heads/main\nmark :{number + 1}\n".encode()
        stream += f"committer Upstream <upstream@example.com> {date} +0000\n".encode()
        data(message)
        for path, content in contents.items():
            if content is None:
                stream += f"D {path}\n".encode()
            else:
                stream += f"M 100644 inline {path}\n".encode()
                data(content)
    for name, number in dict(tags).items():
        stream += f"reset refs/tags/{name}\nfrom :{number + 1}\n".encode()

    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=stream, check=True)
    return git(folder, "rev-list", "--reverse", "main").split()


def pin_commit(root, commit, upstream=None):
    """Make `commit` the only pin, v2.0.0, of the checkout `root`, and `upstream` its git."""
    address = f"git: '{upstream}'\n" if upstream else ""
    pins = f"pins:\n  v2.0.0: {{commit: '{commit}', wheel: 2.0.0}}\n"
    write(root, {"patches/pins.yaml": f"format: 1\ndefault: v2.0.0\n{address}{pins}"})


def release_commit(version):
    """The commit of a made-up release. For 2.0.0 and 3.0.0 it is what the fixture `fork` pins."""
    pinned = {"2.0.0": "1" * 40, "3.0.0": "2" * 40}
    return pinned.get(version) or hashlib.sha1(version.encode()).hexdigest()


def release_wheels(index, library, releases):
    """Offer pip a wheel of each version in `releases`, which maps it to the members it changes.

    A change stays in the releases after it. The tests' index is `tmp_path / "index"`.
    """
    members, wheels = {}, {}
    for version, changes in releases.items():
        members |= changes
        wheels[version] = torch_wheel(index, library, version, release_commit(version), **members)
    return wheels
