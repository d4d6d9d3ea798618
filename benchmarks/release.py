"""Install herdstat outside the checkout and run the README's example as a new user would.

    uv run python benchmarks/release.py [PYTHON ...]

It installs from a built wheel and from the git URL, and times first and warm runs: two at once on one empty cache, and
with a package folder and a home that cannot be written. Root can write anywhere, so as root it runs those as nobody.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = '{0} example eggs | {0} compare - "eggs ~ arm + age + sex + fishes + (1|village)"'


def install(python, source, folder):
    subprocess.run(["uv", "venv", "--quiet", "--python", python, folder], check=True)
    options = ["--quiet", "--compile-bytecode", "--link-mode", "copy", "--python", folder]
    subprocess.run(["uv", "pip", "install", *options, source], check=True, cwd=folder)
    return folder / "bin" / "herdstat"


def start(command, home, temporary, user=None):
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(temporary)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(EXAMPLE.format(command), shell=True, cwd=home, env=environment, user=user, **pipes)


def finish(what, runs, compiles):
    began, printed = time.perf_counter(), set()
    for run in runs:
        output, messages = run.communicate()
        assert run.returncode == 0, messages
        assert ("Compiling" in messages) == compiles, messages
        printed.add(output)
    (output,) = printed
    assert "Ranking" in output
    print(f"  {what}: {time.perf_counter() - began:.1f} s", flush=True)
    return output


def main(pythons):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o1777)
        subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", scratch, ROOT], check=True)
        for number, python in enumerate(pythons):
            for kind, source in (("wheel", next(scratch.glob("*.whl"))), ("git", f"git+{ROOT.as_uri()}")):
                print(f"{python}, from {kind}")
                folder = scratch / f"{kind}{number}"
                command, home, temporary = install(python, source, folder), folder / "home", folder / "tmp"
                home.mkdir()
                temporary.mkdir()
                temporary.chmod(0o1777)
                if kind == "wheel":
                    user = None
                    first = finish("two first runs at once", [start(command, home, temporary) for _ in "ab"], True)
                else:
                    user = "nobody" if os.getuid() == 0 else None
                    subprocess.run(["chmod", "-R", "a-w", folder / "lib", home], check=True)
                    first = finish("first run, read-only", [start(command, home, temporary, user)], True)
                assert finish("warm run", [start(command, home, temporary, user)], False) == first
                subprocess.run(["chmod", "-R", "u+w", folder], check=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["3.11", "3.13"])
