"""Nothing replaces a file of another kind than it writes, and no trace is too deep to refuse."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.dtr.__main__ import main
from torch.dtr._traces.page import view
from torch.dtr._traces.reading import read_trace

HEADER = '{"format": 1, "kind": "torch.dtr trace", "torch": "2.6.0"}\n'


def record(path):
    with torch.dtr.record(path):
        pass


def page(path):
    trace = path.with_name("source.trace")
    trace.write_text(HEADER + '{"event": "end", "t": 1}\n')
    view(trace, path)


def plot(path):
    torch.dtr.Sweep((torch.dtr.Trial(1000, 1000, 900, 1.0, 1.0, 0),)).plot(path)


WRITERS = [(record, "a.trace"), (page, "a.html"), (plot, "a.png")]


@pytest.mark.parametrize(("write", "name"), WRITERS)
@pytest.mark.parametrize(
    "data",
    [
        b"print('trained')\n",
        b'{"kind": "config"}\n',
        b"[" * 100_000,
        b"<!doctype html><title>Mine</title>",
        b"%PDF-1.5\n%\xd0\xd4\xc5\xd8\n",
        b"\x89PNG\r\n\x1a\n a photograph",
    ],
    ids=["script", "json", "deep json", "html", "pdf", "png"],
)
def test_another_kind_of_file_is_spared(tmp_path, write, name, data):
    (tmp_path / "precious").write_bytes(data)
    (tmp_path / name).symlink_to("precious")
    with pytest.raises(FileExistsError, match=f"will not replace .*{name}"):
        write(tmp_path / name)
    assert (tmp_path / "precious").read_bytes() == data


@pytest.mark.parametrize(
    ("write", "name"),
    [*WRITERS, *((plot, f"a.{suffix}") for suffix in ("svg", "svgz", "pdf", "eps", "jpg"))],
)
def test_an_empty_file_and_an_earlier_one_are_replaced(tmp_path, write, name):
    path = tmp_path / name
    path.touch()
    write(path)
    path.write_bytes(path.read_bytes() + b"\nthe old one")
    write(path)
    assert b"the old one" not in path.read_bytes()


def test_a_trace_that_an_editor_has_saved_is_replaced(tmp_path):
    path = tmp_path / "trace"
    path.write_text("\n" + HEADER, encoding="utf-8-sig", newline="\r\n")
    record(path)
    assert read_trace(path).is_whole


def test_the_suffix_that_a_plot_gets_is_checked_too(tmp_path):
    (tmp_path / "a.png").write_text("mine")
    with pytest.raises(FileExistsError):
        plot(tmp_path / "a")


@pytest.mark.parametrize("write", [record, page])
def test_a_pipe_is_written(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        text = pool.submit((tmp_path / "pipe").read_bytes)
        write(tmp_path / "pipe")
        assert b"trace" in text.result()


@pytest.mark.parametrize(
    "line", ["run --budget 1GiB --record train.py config.yaml", "view a.trace -o train.py"]
)
def test_a_command_spares_the_script(tmp_path, monkeypatch, capsys, line):
    files = {"train.py": "print('trained')\n", "config.yaml": "epochs: 1\n", "a.trace": HEADER}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["torch.dtr", *line.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "will not replace 'train.py'" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_deep_nesting_is_refused(tmp_path, opening):
    path = tmp_path / "trace"
    path.write_text(HEADER + opening * 1_000_000)
    with pytest.raises(ValueError, match="line 2, is damaged: it is nested more than 64 levels"):
        read_trace(path)
    path.write_text(opening * 1_000_000)
    with pytest.raises(ValueError, match="not a DTR trace"):
        read_trace(path)


def test_brackets_in_text_or_side_by_side_are_no_nesting(tmp_path):
    code = '\\"[{' * 100
    site = {"event": "site", "id": 0, "file": "a.py", "line": 1, "code": code, "new": [[]] * 100}
    (tmp_path / "trace").write_text(HEADER + json.dumps(site))
    assert read_trace(tmp_path / "trace").sites[0].code == code
