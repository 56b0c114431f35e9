"""The one issue, against a local GitHub."""

import os
import socket
import time
import traceback

import pytest
from fake_github import FORK, TOKEN, serving

from torchfork.tasks.track import issue
from torchfork.tasks.track.github_api import GitHubApi, GitHubError, take_token
from torchfork.tasks.track.issue import TITLE
from torchfork.util.errors import ConfigError

SECONDARY = "You have exceeded a secondary rate limit."


@pytest.fixture
def github(monkeypatch):
    with serving(monkeypatch) as hub:
        yield hub


def publish(text, token=TOKEN, repository=None):
    issue.publish(GitHubApi.select(repository, token, offline=True), text)


def test_creates_edits_reopens_and_otherwise_writes_nothing(github):
    publish("one\n")
    (only,) = github.issues[FORK]
    assert only["title"] == TITLE and only["body"].endswith("\n\none")
    only["body"] = only["body"].replace("\n", "\r\n")  # as the web editor saves it
    publish("one\n")
    assert github.writes == ["POST"]
    publish("two")
    assert only["body"].endswith("two")
    only["state"] = "closed"
    publish("three")
    assert only["state"] == "open" and only["body"].endswith("three")
    assert github.writes == ["POST", "PATCH", "PATCH"]


def test_leaves_what_only_looks_like_ours(github):
    publish("copied")
    copied = github.issues[FORK].pop()["body"]
    github.add(TITLE, copied, pull_request={"url": "x"})
    github.add(TITLE, copied, by="stranger")
    github.add(TITLE, copied, by="once-merged", association="CONTRIBUTOR")
    github.add(TITLE, copied, by=None)
    github.add(TITLE, "My own notes", by="colleague", association="MEMBER")
    github.add(TITLE + " in 2020", copied)
    publish("new")
    publish("new")
    assert github.writes == ["POST", "POST"]
    assert [each["body"].endswith("new") for each in github.issues[FORK]] == [False] * 6 + [True]


def test_knows_its_issue_after_a_change_of_token_or_an_edit(github):
    github.login = "maintainer"
    publish("one")
    (only,) = github.issues[FORK]
    only["body"] = None
    publish("two")
    only["author_association"], github.login = "OWNER", "github-actions[bot]"
    publish("three")
    assert github.issues[FORK] == [only] and only["body"].endswith("three")


def test_finds_it_on_a_late_page_and_closes_duplicates(github):
    github.add(TITLE, "first", state="closed")
    for number in range(230):
        github.add(f"Issue {number}", by="user")
    kept, duplicate = github.add(TITLE, "second"), github.add(TITLE, "third")
    publish("new")
    assert kept["body"].endswith("new") and kept["state"] == "open"
    assert (duplicate["state"], duplicate["body"]) == ("closed", "third")
    assert github.issues[FORK][0]["state"] == "closed"
    assert github.requests.count(("GET", f"/repos/{FORK}/issues")) == 3
    publish("new")
    assert github.writes == ["PATCH", "PATCH"]


def test_a_text_that_fills_the_room_is_accepted(github):
    publish("x" * issue.ROOM)
    assert len(github.issues[FORK][0]["body"]) == 65536


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH"])
@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("limit", ["primary", "retry-after", "unstated"])
def test_waits_out_each_rate_limit(github, method, status, limit):
    if method == "PATCH":
        github.add(TITLE, "old")
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 300}
    message, headers, bar = {
        "primary": ("API rate limit exceeded for installation.", spent, 270),
        "retry-after": (SECONDARY, {"retry-after": 90}, 90),
        "unstated": (SECONDARY, {}, 60),
    }[limit]
    github.fail(method, status, message, headers, bar=bar)
    publish("new")
    (only,) = github.issues[FORK]
    assert only["body"].endswith("new")
    assert github.too_early == 0 and len(github.waited) == 1


def test_backs_off_and_gives_up(github):
    for _ in range(9):
        github.fail("GET", 403, SECONDARY)
    with pytest.raises(GitHubError, match=r"secondary rate limit.\nTry again later"):
        publish("new")
    assert github.waited == [60, 120, 240] and not github.writes


def test_does_not_sit_out_an_hour(github):
    github.fail("GET", 403, "API rate limit exceeded.", {"x-ratelimit-remaining": 0})
    with pytest.raises(GitHubError, match="Try again later"):
        publish("new")
    assert not github.waited and len(github.requests) == 1


def test_a_lost_answer_makes_no_second_issue(github):
    github.fail("POST", 502, "Server Error", after_acting=True)
    publish("new")
    assert len(github.issues[FORK]) == 1 and github.writes == ["POST"]


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "expired"), (403, "issues: write"), (410, "Switch Issues on")]
)
def test_a_refusal_has_a_remedy_and_never_the_token(github, status, remedy):
    github.fail("POST", status, f"A gateway that repeats 'token {TOKEN}'")
    with pytest.raises(GitHubError, match=remedy) as caught:
        publish("new")
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    assert not github.waited


def test_a_wrong_repository_or_token(github):
    with pytest.raises(GitHubError, match=r"404 for lab/frok.*\nCheck the repository's name"):
        publish("new", repository="lab/frok")
    with pytest.raises(GitHubError, match="Bad credentials"):
        publish("new", token="wrong")


def test_a_server_that_is_down(github, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(GitHubError, match="no usable answer"):
            publish("new")
    assert github.waited == [1, 2, 4]


@pytest.mark.parametrize(
    ("repository", "token", "complaint"),
    [
        ("fork", TOKEN, "OWNER/NAME"),
        ("lab/..", TOKEN, "OWNER/NAME"),
        (FORK, "", "needs GITHUB_TOKEN"),
        (FORK, f"{TOKEN}\nmore", "odd character"),
    ],
)
def test_bad_settings(github, repository, token, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        publish("new", token, repository)
    assert TOKEN not in str(caught.value) and not github.requests


def test_only_this_machine_is_spoken_to_offline_or_in_the_clear(github, monkeypatch):
    monkeypatch.setattr(
        "torchfork.tasks.track.github_api._LOOPBACK", ()
    )  # the server now counts as remote
    with pytest.raises(ConfigError, match="TORCHFORK_OFFLINE"):
        GitHubApi.select(None, TOKEN, offline=True)
    with pytest.raises(ConfigError, match="https"):
        GitHubApi.select(None, TOKEN, offline=False)
    monkeypatch.setenv("GITHUB_API_URL", github.url.replace("//", f"//me:{TOKEN}@"))
    with pytest.raises(ConfigError, match="must be an address") as caught:
        GitHubApi.select(None, TOKEN, offline=False)
    assert TOKEN not in str(caught.value)


def test_the_token_leaves_the_environment(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", f"{TOKEN}\r\n")
    monkeypatch.setenv("GH_TOKEN", "another")
    token = take_token()
    assert token == TOKEN and not {"GITHUB_TOKEN", "GH_TOKEN"} & os.environ.keys()
    assert TOKEN not in repr(GitHubApi.select(None, token, offline=True))
