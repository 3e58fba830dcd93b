import sys
import textwrap

import pytest

from treering import simulation


@pytest.fixture(scope="session")
def run_python(run_command, tmp_path_factory):
    """run_python(source) -> Run, on the simulator but without `treering run`."""

    def run(source, *arguments, env=None, simulated=True, devices=None, **keywords):
        directory = tmp_path_factory.mktemp("python")
        (directory / "script.py").write_text(textwrap.dedent(source))
        variables = simulation.environment(devices=devices) if simulated else {}
        return run_command(
            *(sys.executable, "script.py", *arguments),
            directory=directory,
            env={**variables, **(env or {})},
            **keywords,
        )

    return run
