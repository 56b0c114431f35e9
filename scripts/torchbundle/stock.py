"""Finding the host's torch, and making sure that it is the one that the graft was built on."""

import base64
import hashlib
import importlib.util
import re
import sys
from pathlib import Path

from torchbundle import BundleError
from torchbundle.bundle import Build, Bundle


def find_stock(bundle: Bundle) -> Path:
    """Return the site-packages folder that has the bundle's base. Importing it would be slow."""
    needs = f"this bundle needs {bundle.base}"
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise BundleError(
            f"{needs}, but {sys.executable} has no torch. Use the Python that has it."
        )
    package = Path(spec.origin).absolute().parent
    remedy = "Install that torch, or make a bundle for this one with --pin or --base."

    found = _read_build(package / "version.py")
    if found is None:
        raise BundleError(f"{needs}, but {package} does not say which torch it is. {remedy}")
    if (package / "dtr/build_info.json").exists():
        raise BundleError(f"{needs} as upstream ships it, but {package} is the fork, {found}.")
    if not found.is_same(bundle.base):
        raise BundleError(f"{needs}, but {package} is {found}. {remedy}")
    site = package.parent
    if changed := [name for name, hash_ in bundle.replaces.items() if _hash(site / name) != hash_]:
        raise BundleError(
            f"{site} has {found}, but not upstream's {', '.join(changed)}, which the fork patches. "
            + remedy
        )
    return site


def _read_build(path: Path) -> Build | None:
    try:
        text = path.read_text(encoding="utf-8")
        facts = dict(re.findall(r"""(?m)^(\w+)\b.*= ['"](.*)['"]$""", text))
        return Build(facts["__version__"], facts["git_version"], facts.get("cuda"))
    except (FileNotFoundError, KeyError):
        return None


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    digest = hashlib.sha256(path.read_bytes()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
