"""Proves the harness: plants bugs in a copy of the allocator, one at a time, and demands that each
is caught, and that the command which the failure prints catches it again."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from bugs import BUGS, Bug

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / "build" / "mutants"
SOURCE = SCRATCH / "source"
TREE = SCRATCH / "tree"
COPIED = (
    "allocator",
    "bench",
    "cmake",
    "include",
    "simulator",
    "stress",
    "tests/c",
    "torch_plugin/stock",
    "trace",
)

STRESS = [
    str(TREE / "stress" / "treering_stress"),
    *("--simulator", str(TREE / "simulator" / "libcuda.so.1"), "--seed", "1"),
]
CHECKS = {
    "stress": [*STRESS, "--one-thread", "--operations", "2000000"],
    "threads": [*STRESS, "--threads", "--operations", "2000000"],
    "faults": [str(TREE / "stress" / "treering_faults"), "--scenarios", "4"],
}
CONTROL = [*STRESS, "--operations", "100000"]


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def must_run(command: list[str], problem: str) -> None:
    result = run(command)
    if result.returncode != 0:
        sys.exit(f"{problem}:\n{result.stdout}{result.stderr}")


def build(jobs: int, check: str = "stress") -> None:
    targets = ["treering_stress", "treering_faults"] if check in CHECKS else [check]
    command = ["cmake", "--build", str(TREE), "--parallel", str(jobs), "--target", *targets]
    must_run(command, "The copy does not build")


def copy_project(cmake_options: list[str]) -> None:
    shutil.rmtree(SCRATCH, ignore_errors=True)
    for folder in COPIED:
        shutil.copytree(ROOT / folder, SOURCE / folder)
    shutil.copy(ROOT / "CMakeLists.txt", SOURCE)
    options = ["-DTREERING_BUILD_TESTS=ON", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-Og"]
    command = ["cmake", "-S", str(SOURCE), "-B", str(TREE), *options, *cmake_options]
    must_run(command, "The copy cannot be configured")


def how_caught(bug: Bug) -> str | None:
    """The harness's complaint, or None if it had none or cannot repeat it."""
    if bug.check not in CHECKS:
        result = run([str(TREE / "allocator" / bug.check)])
        failed = re.search(r"(?:FAILED|ERROR) +\] (\w+)$", result.stdout + result.stderr, re.M)
        return f"the unit test {failed[1]} fails" if failed else None
    output = run(CHECKS[bug.check]).stderr
    complaint = re.search(r"^FAILED: (.*)", output, re.MULTILINE)
    recipe = re.search(r"^Repeat it with: (.*)", output, re.MULTILINE)
    if not complaint or not recipe:
        return None
    if bug.check != "threads" and run(shlex.split(recipe[1])).returncode == 0:
        return None
    return complaint[1]


def try_bug(bug: Bug, jobs: int) -> bool:
    path = SOURCE / "allocator" / bug.file
    original = path.read_text()
    path.write_text(bug.plant(original))
    build(jobs, bug.check)
    complaint = how_caught(bug)
    path.write_text(original)
    print(f"{'caught' if complaint else 'MISSED'}  {bug.name}", flush=True)
    if complaint:
        print(f"        {complaint[:150]}", flush=True)
    return complaint is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="compilers to run at once")
    parser.add_argument("--only", default="", help="only the bugs whose name contains this")
    parser.add_argument("-D", dest="definitions", action="append", default=[], help="for CMake")
    arguments = parser.parse_args()
    bugs = [bug for bug in BUGS if arguments.only in bug.name]
    if not bugs:
        parser.error(f"no bug in stress/mutants/bugs.py has {arguments.only!r} in its name")
    try:
        for bug in bugs:
            bug.plant((ROOT / "allocator" / bug.file).read_text())
    except (LookupError, OSError) as error:
        sys.exit(str(error))

    copy_project([f"-D{definition}" for definition in arguments.definitions])
    build(arguments.jobs)
    must_run(CONTROL, "The harness fails with no bug planted")
    caught = sum(try_bug(bug, arguments.jobs) for bug in bugs)
    print(f"{caught} of {len(bugs)} planted bugs were caught.")
    sys.exit(caught != len(bugs))


if __name__ == "__main__":
    main()
