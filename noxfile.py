"""`nox` lints and tests; `nox --list` names the longer sessions. docs/development.md says what each needs."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import nox

LOCK = "requirements.lock"
PACKAGES = ["packages/litatoli", "packages/pimatika", "packages/nazelo", "packages/nazelo-trust"]

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "uv"
os.environ.setdefault("UV_SYSTEM_CERTS", "1")
os.umask(0o022)

if os.geteuid() == 0:
    # Root's tests also run the commands as an ordinary user, who may be shut out of the checkout.
    nox.options.envdir = tempfile.mkdtemp(prefix="nazelo-trust-nox-", dir="/var/tmp")
    os.chmod(nox.options.envdir, 0o755)
    atexit.register(shutil.rmtree, nox.options.envdir)

# The system's Python is the one that every user, and every sandbox, can see.
session = nox.session(python="/usr/bin/python3")


def install_wheels(session: nox.Session) -> None:
    """Install the lock file, then our packages as a user gets them: wheels, built from sdists."""
    session.install("--quiet", "--require-hashes", "--requirement", LOCK)
    with tempfile.TemporaryDirectory() as folder:
        for package in PACKAGES:
            session.run("uv", "build", "--quiet", "--no-build-isolation", "--out-dir", folder, package)
        session.install("--compile-bytecode", "--no-index", *Path(folder).glob("*.whl"))


@session
def lint(session: nox.Session) -> None:
    """Check style, types, the bricks' independence and the shell scripts."""
    session.install("--quiet", "--require-hashes", "--requirement", LOCK)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("mypy", "lab")
    session.run("lint-imports", env={"PYTHONPATH": os.pathsep.join(f"{package}/src" for package in PACKAGES)})
    scripts = [".ci/run", *Path("scripts").iterdir(), *Path("examples").rglob("*.sh")]
    session.run("shellcheck", "--external-sources", *scripts, external=True)


@session
def tests(session: nox.Session) -> None:
    """Run the tests on the installed wheels. Arguments after `--` go to pytest."""
    install_wheels(session)
    session.run("pytest", "--numprocesses=auto", "--dist=worksteal", *session.posargs)


@session
def crash(session: nox.Session) -> None:
    """Kill writers of a chain at random moments, 1,000 times, and check that no acknowledged entry is lost."""
    install_wheels(session)
    session.run("python", "-m", "tests.litatoli_tests.kill_rounds", *(session.posargs or ["1000"]))


@session
def interop(session: nox.Session) -> None:
    """Check notes and proofs against Go's sumdb. Needs golang-go and golang-golang-x-mod-dev."""
    install_wheels(session)
    session.run("python", "-m", "tests.litatoli_tests.go_interop")


@session
def bench(session: nox.Session) -> None:
    """Measure the product beside its peers."""
    install_wheels(session)
    session.run("python", "-m", "bench", *session.posargs)


@session
def soak(session: nox.Session) -> None:
    """Run a thousand sandboxes under load, and check that nothing leaks or is left."""
    install_wheels(session)
    session.run("python", "-m", "bench.soak", *session.posargs)
    # Longer than any of the gateway's time limits.
    idling = ["tests/e2e/test_streams.py", "-k", "idling", "--timeout=200", "--numprocesses=4"]
    session.run("pytest", *idling, env={"NAZELO_TRUST_IDLE_SECONDS": "130"})


@nox.session(python=False)
def workflow(session: nox.Session) -> None:
    """Check the example GitHub Actions workflow with actionlint, from conda-forge unless it is installed."""
    with tempfile.TemporaryDirectory() as prefix:
        if (actionlint := shutil.which("actionlint")) is None:
            session.run("micromamba", "create", "--quiet", "--yes", "-p", prefix, "-c", "conda-forge", "actionlint")
            actionlint = f"{prefix}/bin/actionlint"
        session.run(actionlint, "examples/ci/github-actions.yml")


@nox.session(python=False)
def lock(session: nox.Session) -> None:
    """Renew requirements.lock with the newest releases."""
    session.run("uv", "lock", "--quiet", "--upgrade")
    options = ["--frozen", "--all-groups", "--no-emit-workspace", "--no-header"]
    session.run("uv", "export", "--quiet", *options, "--output-file", LOCK)
