"""Running a test's function in a fresh Python process."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parent.parent


def start(module, call, **environment):
    """A process that imports a module and evaluates ``call``, the text of a call, in it."""
    code = f"import {module} as module; eval({call!r}, vars(module))"
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, seconds=120):
    """A process's status, output and error output. It is killed if it takes too long."""
    try:
        output, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return process.returncode, output, errors


def run(module, call, seconds=120, **environment):
    """The output of a process that must succeed, and write no errors."""
    status, output, errors = finish(start(module, call, **environment), seconds)
    assert (status, errors) == (0, ""), output + errors
    return output
