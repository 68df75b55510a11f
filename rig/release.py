"""Released versions of Waybill, built from git history to run beside today's code."""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from rig.node import WAYBILL

Version = tuple[int, int]

OLDEST_PYTHON = (3, 11)
STEP_TIMEOUT = 600  # seconds; a step may download Python or every dependency


@dataclass(frozen=True)
class Release:
    commit: str
    newest_python: Version


# One line for each release, oldest first.
RELEASES = [
    Release("836cfcb", newest_python=(3, 13)),
]


@dataclass(frozen=True)
class Installation:
    """A source tree, and the interpreter and command of the environment that it is installed in."""

    source: Path
    python: Path
    program: Path


TODAY = Installation(Path(__file__).resolve().parents[1], Path(sys.executable), WAYBILL)


class BuildFailed(Exception):
    pass


def find(commit: str) -> Release:
    """The release at this commit. Any other commit is assumed to run on the running Python."""
    wanted = _full_hash(commit)
    listed = (release for release in RELEASES if wanted.startswith(release.commit))
    return next(listed, Release(wanted, sys.version_info[:2]))


def build(release: Release) -> Installation:
    """Install a release with its own pinned dependencies, or return the cached installation."""
    # Ask git even if the build is cached, so that missing history fails on every machine.
    commit = _full_hash(release.commit)
    cache = platformdirs.user_cache_path("waybill") / "releases"
    cache.mkdir(parents=True, exist_ok=True)
    # A virtual environment cannot be moved, so it is built in place, by one process at a time.
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python, (major, minor) = _find_python(release, cache)
        directory = cache / f"{commit}-python{major}.{minor}"
        venv, finished = directory / "venv", directory / "finished"
        installation = Installation(directory / "source", venv / "bin/python", venv / "bin/waybill")
        # The environment's Python is a link, which breaks when its interpreter is removed.
        if not (finished.exists() and installation.python.exists()):
            shutil.rmtree(directory, ignore_errors=True)
            _extract(commit, installation.source)
            _install(installation.source, python, venv)
            finished.touch()
        _share_postgresql(venv)
    return installation


def _full_hash(commit: str) -> str:
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    except BuildFailed as error:
        raise BuildFailed(
            f"Commit {commit} is not in this checkout's history. Releases are built from git, "
            f"so use a full clone, or run `git fetch --unshallow`.\n{error}"
        ) from None


def _extract(commit: str, source: Path) -> None:
    source.mkdir(parents=True)
    archive = source.with_suffix(".tar")
    _git("archive", "--output", archive, commit)
    _run("tar", "-xf", archive, "-C", source)
    archive.unlink()


def _install(source: Path, python: str, venv: Path) -> None:
    _run(python, "-I", "-m", "venv", venv)
    pip = [venv / "bin/python", "-I", "-m", "pip", "install", "--disable-pip-version-check"]
    _run(*pip, "--requirement", source / "requirements/runtime.txt")
    _run(*pip, "--no-deps", source)


def _share_postgresql(venv: Path) -> None:
    """Where scripts/setup put PostgreSQL inside .venv, let the release find it too."""
    ours, link = Path(sys.prefix) / "postgresql", venv / "postgresql"
    if ours.exists() and not link.exists():
        link.unlink(missing_ok=True)
        link.symlink_to(ours.resolve())


def _find_python(release: Release, cache: Path) -> tuple[str, Version]:
    """Prefer the running Python, so that a benchmark compares the code and not the interpreters."""
    minors = range(release.newest_python[1], OLDEST_PYTHON[1] - 1, -1)
    prefix = cache / f"python3.{minors[0]}"
    downloaded = str(prefix / "bin/python")
    on_path = [*(f"python3.{minor}" for minor in minors), "python3"]
    for python in (sys.executable, *on_path, "/usr/bin/python3", downloaded):
        version = _version_of(python)
        if version and OLDEST_PYTHON <= version <= release.newest_python:
            return python, version
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda is None:
        raise BuildFailed(
            f"Release {release.commit} needs Python 3.{minors[-1]} to 3.{minors[0]}, with its venv "
            "module. Put such a Python on PATH, or micromamba, which can install one."
        )
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    _run(conda, "create", "--yes", "--prefix", prefix, *channel, f"python=3.{minors[0]}")
    return downloaded, release.newest_python


def _version_of(python: str) -> Version | None:
    """None if the interpreter is missing, or cannot make a virtual environment."""
    try:
        printed = _run(python, "-I", "-c", "import ensurepip, sys; print(*sys.version_info[:2])")
    except BuildFailed:
        return None
    major, minor = printed.split()
    return int(major), int(minor)


def _git(*arguments: str | Path) -> str:
    return _run("git", "-C", TODAY.source, *arguments)


def _run(*command: str | Path) -> str:
    shown = " ".join(map(os.fspath, command))
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=STEP_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildFailed(f"`{shown}` failed: {error}") from None
    if result.returncode:
        raise BuildFailed(f"`{shown}` failed:\n{result.stderr.strip()[-3000:]}")
    return result.stdout.strip()
