"""A running qs web, and a real Chromium to open it in."""

import contextlib
import http.client
import json
import os
import shutil
from urllib.parse import urlsplit

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def chromium():
    """While it is open an event loop runs in this thread, so no other test may come between."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        settings = {"args": QUIET, "chromium_sandbox": os.geteuid() != 0}
        yield driver.chromium.launch(executable_path=find_chromium(), **settings)


class Web:
    def __init__(self, process):
        self.process = process
        self._link = self._read_link()
        self.host = urlsplit(self._link).netloc
        self.origin, self.key = f"http://{self.host}", ""

    def link(self):
        """One that has not been used. The caller is to use it."""
        link, self._link = self._link or self._read_link(), None
        return link

    def enter(self):
        _, answer = self.post("/open", {"token": self.link().partition("#token=")[2]})
        self.key = answer["key"]
        return self

    def send(self, method, path, body=None, headers=None):
        """With the headers that the page would send, but for those given. None leaves one out."""
        headers = {"Origin": self.origin, "Qyard-Key": self.key} | (headers or {})
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=90)) as connection:
            connection.request(method, path, body, {k: v for k, v in headers.items() if v})
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def post(self, path, body=None, headers=None):
        status, _, answer = self.send("POST", path, json.dumps(body or {}), headers)
        return status, json.loads(answer)

    def ok(self, call, **body):
        status, answer = self.post(f"/api/{call}", body)
        assert status == 200, answer
        return answer

    def _read_link(self):
        link = self.process.stdout.readline().decode().strip()
        assert link, self.process.stderr.read()
        return link


def start_web(user, *words):
    return Web(user.start("qs", "web", "--no-open", *words))
