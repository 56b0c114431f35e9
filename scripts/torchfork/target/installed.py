"""An installed torch as the base. It is packed back into a wheel, so all bases look alike."""

import hashlib
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from torchfork.upstream.base import BaseWheel
from torchfork.util import files, wheel
from torchfork.util.errors import BaseWheelError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log

# What an installer adds to a wheel's .dist-info folder.
INSTALLER_FILES = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")


def installed_base(folder: Path, cache: Path) -> BaseWheel:
    """Return the torch in `folder`: an environment, its site-packages, or the package itself."""
    record_file = _find_record(folder)
    site_packages = record_file.parents[1]
    record = {
        name: digest
        for name, digest in wheel.parse_record(record_file.read_bytes()).items()
        if _came_from_wheel(PurePosixPath(name), digest)
    }
    key = hashlib.sha256(wheel.format_record(record)).hexdigest()[:16]
    packed = files.ensure_directory(
        cache / "installed" / key, lambda out: _pack(site_packages, record, out / "torch.whl")
    )
    return BaseWheel.read(packed / "torch.whl", site_packages)


def _find_record(folder: Path) -> Path:
    candidates = [folder, *sorted(folder.glob("lib*/python*/site-packages"))]
    if folder.name == "torch":
        candidates.append(folder.parent)
    for candidate in candidates:
        for record in candidate.glob("torch-*.dist-info/RECORD"):
            return record
    raise BaseWheelError(f"{folder} holds no torch that was installed from a wheel.")


def _came_from_wheel(path: PurePosixPath, digest: wheel.Digest) -> bool:
    is_script = path.parts[0] == ".."
    is_installers = path.parent.suffix == ".dist-info" and path.name in INSTALLER_FILES
    return digest != wheel.NO_DIGEST and not is_script and not is_installers


def _pack(site_packages: Path, record: wheel.Record, path: Path) -> None:
    log.info("Packing the torch in %s, once", site_packages)
    remedy = "Reinstall torch there, or leave out --base."
    infos = []
    for name in sorted(record):
        if not (site_packages / name).is_file():
            raise BaseWheelError(f"{site_packages / name} is missing. {remedy}")
        status = (site_packages / name).stat()
        infos.append(wheel.new_member(name, executable=bool(status.st_mode & 0o100)))
        infos[-1].file_size = status.st_size

    with ZipFile(path, "w") as archive:
        for info in wheel.with_progress(infos, "Packing"):
            file = site_packages / info.filename
            with file.open("rb") as source, archive.open(info, "w") as destination:
                if wheel.copy_and_digest(source, destination) != record[info.filename]:
                    raise BaseWheelError(f"{file} was changed after it was installed. {remedy}")


def named_base(option: str, python: Interpreter, cache: Path) -> BaseWheel:
    """Return what `--base` names: a wheel, a folder with torch installed, or `installed`."""
    if option == "installed":
        if python.torch is None:
            raise BaseWheelError(
                f"{python.executable} has no torch. Name one that has with --python."
            )
        return installed_base(python.torch, cache)
    path = Path(option).expanduser().resolve()
    return installed_base(path, cache) if path.is_dir() else BaseWheel.read(path)
