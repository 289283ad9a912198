"""Runs clang-tidy on the build's sources in parallel, skipping those known to pass.

A pass is remembered under a digest of everything that can change the verdict: the tool, its
settings, the compile command, and the contents of every file that the compiler read. Sources that
the build compiles together are checked together.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autopar" / "tidy"
TIDY = "clang-tidy-22"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_dependencies(build: Path) -> dict[Path, list[str]]:
    """Maps each up-to-date output of the build to the files that were read for it."""
    dependencies = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        heading, *files = record.strip().split("\n")
        if heading.endswith("(VALID)"):
            dependencies[build / heading.split(": #deps")[0]] = [file.strip() for file in files]
    return dependencies


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"


def marker(
    command: str, build: Path, dependencies: dict[Path, list[str]], tool: str
) -> Path | None:
    """The file whose presence says that `command`'s source passed; None if it is not built."""
    outputs = re.findall(r"(?: -o|-include-pch -Xclang) (\S+)", command)
    if any(build / output not in dependencies for output in outputs):
        return None
    files = {build / file for output in outputs for file in dependencies[build / output]}
    # A precompiled header counts through its sources; its own bytes depend on where it was built.
    contents = sorted(digest(file) for file in files if file.suffix not in (".pch", ".hxx"))
    facts = [tool, digest(ROOT / ".clang-tidy"), command.replace(str(ROOT), ""), *contents]
    return CACHE / hashlib.sha256("\n".join(facts).encode()).hexdigest()


def members(source: Path) -> list[Path]:
    """The files of a batch that CMake has written, or else the source itself."""
    if source.parent.name != "Unity":
        return [source]
    return [Path(name) for name in re.findall(r'#include "(.*)"', source.read_text())]


def tidy(source: Path, build: Path, passed: Path | None) -> bool:
    command = [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", build, source]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(f"{source} failed:\n{result.stdout}{result.stderr}", flush=True)
    elif passed:
        passed.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    build = options.build.resolve()
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing: run scripts/setup first")

    commands = {Path(entry["file"]): entry["command"] for entry in json.loads(database.read_text())}
    dependencies, tool = read_dependencies(build), output_of(TIDY, "--version")
    markers = {
        source: marker(command, build, dependencies, tool)
        for source, command in commands.items()
        if any(
            not file.is_relative_to(build) and file.is_relative_to(path.resolve())
            for file in members(source)
            for path in options.paths
        )
    }
    stale = [source for source, passed in markers.items() if not (passed and passed.exists())]
    print(f"checking {len(stale)} of {len(markers)} files; the rest are unchanged", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: tidy(source, build, markers[source]), stale))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
