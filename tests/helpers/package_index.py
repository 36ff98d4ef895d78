"""A pip index and npm registry on loopback, with packages that the tests build."""

import base64
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PackageIndex(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses = {}  # by path: content type and body
        self.requested_paths = []
        self.credentials = set()  # of basic authentication
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add_wheel(self, name, source):
        """Publish the module `name`, whose `main` is the console script `name`."""
        files = {
            f"{name}.py": source,
            f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{name}-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
            f"{name}-1.0.dist-info/RECORD": "",
        }
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        path = f"/files/{name}-1.0-py3-none-any.whl"
        self.responses[path] = ("application/zip", buffer.getvalue())
        self.responses[f"/simple/{name}/"] = ("text/html", f'<a href="{path}">{name}</a>'.encode())

    def add_npm_package(self, name, source, **manifest):
        manifest |= {"name": name, "version": "1.0.0"}
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        self.responses[f"/files/{name}.tgz"] = ("application/gzip", buffer.getvalue())
        version = manifest | {"dist": {"tarball": f"{self.url}/files/{name}.tgz"}}
        metadata = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        self.responses[f"/{name}"] = ("application/json", json.dumps(metadata).encode())


class IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if authorization := self.headers["Authorization"]:
            self.server.credentials.add(base64.b64decode(authorization.split()[1]).decode())
        content_type, body = self.server.responses.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
