"""Programs that we did not write, downloaded into .cache when they are first needed."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache"
NPM_SERVERS = "2026.8.31"
PLAYWRIGHT_SERVER = "0.0.86"


def missing(reason):
    """Skip on a user's machine, and fail under CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def cached(name, fill):
    """A folder that `fill(folder)` has filled once, whichever test process came first."""
    CACHE.mkdir(exist_ok=True)
    folder = CACHE / name
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                fill(folder)
            except subprocess.CalledProcessError as error:
                missing(f"{name} could not be downloaded: {error.stderr[-500:]}")
            (folder / ".complete").touch()
    return folder


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True, timeout=600)


def npm_packages(name, *packages):
    """The node_modules folder that holds `packages`."""
    npm = program("npm")
    options = ("--no-audit", "--no-fund", "--ignore-scripts", "--prefix")
    return cached(name, lambda folder: run(npm, "install", *options, folder, *packages)) / "node_modules"


def reference_servers():
    """The node_modules folder that holds the reference servers."""
    packages = (f"@modelcontextprotocol/server-{each}@{NPM_SERVERS}" for each in ("filesystem", "everything", "memory"))
    return npm_packages(f"servers-{NPM_SERVERS}", *packages)


def npm_server(name, *args):
    """The connector settings for the reference server `filesystem`, `everything` or `memory`."""
    script = reference_servers() / f"@modelcontextprotocol/server-{name}/dist/index.js"
    return {"command": program("node"), "args": [str(script), *map(str, args)]}


def python_server(name, *packages):
    """The program `name` from an environment of its own, since its dependencies may clash with ours."""

    def install(folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *packages)

    return str(cached("-".join(packages).replace("==", "-"), install) / "bin" / name)


def playwright_server(folder):
    """The connector settings for Playwright's server, with the system's Chromium. Its files go into `folder`."""
    modules = npm_packages(f"playwright-mcp-{PLAYWRIGHT_SERVER}", f"@playwright/mcp@{PLAYWRIGHT_SERVER}")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    launch = {"executablePath": program("chromium"), "headless": True, "chromiumSandbox": False, "args": quiet}
    browser = {"browserName": "chromium", "isolated": True, "launchOptions": launch}
    (config := folder / "playwright.json").write_text(json.dumps({"browser": browser, "outputDir": str(folder)}))
    return {"command": program("node"), "args": [str(modules / "@playwright/mcp/cli.js"), "--config", str(config)]}


def sdk_fixture(port):
    """The command line of the Python SDK's conformance fixture, which serves both eras at /mcp."""

    def download(folder):
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "mcp", f"mcp=={release}", cwd=folder)
        with tarfile.open(folder / f"mcp-{release}.tar.gz") as archive:
            path = f"mcp-{release}/examples/servers/everything-server/mcp_everything_server/server.py"
            (folder / "fixture.py").write_bytes(archive.extractfile(path).read())

    release = version("mcp")
    folder = cached(f"sdk-fixture-{release}", download)
    main = f"import sys; sys.path.insert(0, {str(folder)!r}); import fixture; fixture.main()"
    return [sys.executable, "-c", main, "--port", str(port), "--log-level", "ERROR"]
