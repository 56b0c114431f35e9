"""The outcome of upstream's tests, for people and as JUnit XML."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from torchfork.testing.upstream_tests.runner import Result
from torchfork.testing.upstream_tests.verdicts import Verdict
from torchfork.util import files

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EXCEPTION = re.compile(r"(?m)^(?:[\w.]*(?:Error|Exception)\b|The process ).*")


def summary(title: str, results: Mapping[str, Result], verdicts: Mapping[str, Verdict]) -> str:
    outcomes = Counter(result.outcome for result in results.values())
    lines = [title, f"{outcomes['passed']:7} passed", f"{outcomes['skipped']:7} skipped"]
    for verdict in (Verdict.FLAKY, Verdict.UPSTREAM, Verdict.STACK):
        tests = [test for test in verdicts if verdicts[test] is verdict]
        lines.append(f"{len(tests):7} {verdict.value}")
        lines += [f"          {test}: {_cause(results[test])}" for test in tests]
    return "\n".join(lines)


def write_junit(
    path: Path, title: str, results: Mapping[str, Result], verdicts: Mapping[str, Verdict]
) -> None:
    """Only what the stack broke is a failure; other failures are skips that say why."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=title, tests=str(len(results)))
    for test, result in results.items():
        owner, _, name = _NOT_XML.sub("?", test).rpartition("::")
        case = ElementTree.SubElement(
            suite, "testcase", classname=owner or name, name=name, time=f"{result.seconds:.3f}"
        )
        if verdict := verdicts.get(test):
            tag = "failure" if verdict is Verdict.STACK else "skipped"
            message = _NOT_XML.sub("?", f"{verdict.value}: {_cause(result)}")
            note = ElementTree.SubElement(case, tag, message=message)
            note.text = _NOT_XML.sub("?", result.detail)
        elif result.outcome == "skipped":
            ElementTree.SubElement(case, "skipped")
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    suite.set("time", f"{sum(result.seconds for result in results.values()):.3f}")
    with files.replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _cause(result: Result) -> str:
    causes = _EXCEPTION.findall(result.detail) or result.detail.strip().splitlines() or [""]
    return str(causes[-1])[:160]
