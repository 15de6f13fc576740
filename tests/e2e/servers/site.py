"""nginx at *.example.net, with a pip index, an npm registry and git repositories."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile

from lab import Nginx
from tests.e2e.clients import probe
from tests.e2e.servers import application
from tests.needs import need_program

ADDRESS = "203.0.113.80"
APPLICATION_PORT = 8080
LARGE_BYTES = 2 * 10**9
DIRECTIVES = f"""
location /app/ {{
    proxy_pass http://{ADDRESS}:{APPLICATION_PORT};
    proxy_http_version 1.1;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
    proxy_buffering off;
    proxy_read_timeout 1h;
}}
location /simple/ {{ types {{ text/html html; }} }}
location = /npm/greeting {{ sub_filter_types *; sub_filter REGISTRY https://$host/npm; }}
"""


class Site:
    """/ok, /large, /public/page, /private/page, /simple/ (pip), /npm/, /app/git/project.git and the rest of /app/."""

    def __init__(self, lab):
        need_program("nginx")
        need_program("git")
        self._nginx = Nginx(lab, ["*.example.net"], ADDRESS, directives=DIRECTIVES, http2=True)
        self._taken = 0
        self._write("public/page", b"public\n")
        self._write("private/page", b"private\n")
        os.truncate(self._write("large", b""), LARGE_BYTES)
        self._add_wheel()
        self._add_npm_package()
        self.repository = self._nginx.folder / "git/project.git"
        make_repository(self.repository)
        application.start(lab.listen(ADDRESS, APPLICATION_PORT), self.repository.parent)

    def take_requests(self):
        """The lines of the access log since the last call."""
        # nginx is one process, so once it has answered this it has logged all that it answered before.
        probe.fetch(f"http://{ADDRESS}/ok?flush")
        lines = self._nginx.requests()
        new, self._taken = lines[self._taken :], len(lines)
        return [line for line in new if line["path"] != "/ok?flush"]

    def _write(self, path, content):
        file = self._nginx.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def _add_wheel(self):
        name = "greeting-1.0-py3-none-any.whl"
        self._write("simple/greeting/index.html", f'<!DOCTYPE html><a href="{name}">{name}</a>'.encode())
        with zipfile.ZipFile(self._write(f"simple/greeting/{name}", b""), "w") as wheel:
            wheel.writestr("greeting.py", "ok\n")
            wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
            wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr("greeting-1.0.dist-info/RECORD", "")

    def _add_npm_package(self):
        manifest = {"name": "greeting", "version": "1.0.0"}
        tarball = self._write("npm/-/greeting-1.0.0.tgz", b"")
        with tarfile.open(tarball, "w:gz") as archive:
            for name, content in ("package.json", json.dumps(manifest).encode()), ("index.js", b"ok\n"):
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        digest = base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
        version = manifest | {"dist": {"tarball": f"REGISTRY/-/{tarball.name}", "integrity": f"sha512-{digest}"}}
        packument = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        self._write("npm/greeting", json.dumps(packument).encode())


def make_repository(folder):
    """A bare repository whose branch main has one file, README, that says ok."""
    commit = (
        "commit refs/heads/main\ncommitter Test <test@example.com> 0 +0000\ndata 0\nM 644 inline README\ndata 3\nok\n"
    )
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=commit.encode(), check=True)
