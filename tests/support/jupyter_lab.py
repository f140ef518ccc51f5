"""A real JupyterLab, started by `nnkit lab` on loopback, in headless Chromium."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECONDS = 240
CHROMIUM = os.environ.get("NNKIT_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"  # noqa: E501

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


class Lab:
    def __init__(self, folder, address, token, browser):
        self.folder, self._address, self._token, self._browser = folder, address, token, browser

    def open(self, cells, *, theme="Light", width=1360, height=1000, mode="doc"):
        """A page with a new notebook of these cells, whose kernel is ready. The mode "lab" has the file browser."""
        name = f"n{secrets.token_hex(3)}"
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(
            cells=[*map(nbformat.v4.new_code_cell, cells)], metadata={"kernelspec": kernel}
        )
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        _set(self.folder, "apputils-extension/themes", {"theme": f"JupyterLab {theme}"})
        size = {"width": width, "height": height}
        page = self._browser.new_context(viewport=size, permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        with _connecting_to_a_kernel(page):
            page.goto(f"{self._address}{mode}/workspaces/{name}/tree/{name}.ipynb?token={self._token}")
        self.notebook = self.folder / f"{name}.ipynb"
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")
        return page

    def save(self, page):
        """Returns the notebook as it is then on disk."""
        with page.expect_response(lambda response: response.request.method == "PUT" and "/contents/" in response.url):
            page.locator('[data-command="docmanager:save"]:visible').first.click()
        return nbformat.read(self.notebook, 4)

    def reopen_with_a_new_kernel(self, page):
        api, key = f"{self._address}api/sessions", {"Authorization": f"token {self._token}"}
        address = page.url
        page.goto("about:blank")
        for session in page.request.get(api, headers=key).json():
            page.request.delete(f"{api}/{session['id']}", headers=key)
        with _connecting_to_a_kernel(page):
            page.goto(address)
        expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")

    def reload(self, page):
        """ipywidgets' `get_model` polls for 2 s, and takes no last look when that is over.

        If a busy browser is making the models just then, it says "model not found" of one that it has.
        """
        lost = page.get_by_text("model not found")
        for _ in range(5):
            page.reload()
            expect(lost.or_(page.locator(".nnkit")).first).to_be_attached()
            if not lost.count():
                return

    def restart_kernel(self, page):
        page.locator('[data-command="notebook:restart-kernel"]:visible').first.click()
        with page.expect_response(lambda response: "/restart" in response.url):  # until then, the server cannot stop
            page.locator(".jp-Dialog .jp-mod-accept").click()

    def exported(self, page):
        """A new page with the saved notebook as JupyterLab exports it by default."""
        address = f"{self._address}nbconvert/html/{self.notebook.name}?sanitize_html=true&token={self._token}"
        export = page.context.new_page()
        export.route("**/*", lambda route: route.abort())  # its scripts are on other hosts
        export.set_content(page.request.get(address).text())
        return export

    def close_pages(self):
        for context in self._browser.contexts:
            context.close()


def _connecting_to_a_kernel(page):
    """The indicator says "idle" even before there is one, when running a cell would only clear it."""
    return page.expect_websocket(lambda socket: "/channels" in socket.url)


def run_cell(page, index):
    """Returns the cell's output, once it has finished."""
    cell = page.locator(".jp-CodeCell").nth(index)
    prompt = cell.locator(".jp-InputPrompt")
    before = prompt.inner_text()
    for _ in range(PATIENCE_SECONDS // 10):  # a page that is still settling can lose the focus, and so the key
        cell.locator(".cm-content").press("Control+Enter")
        with suppress(AssertionError):
            expect(prompt).not_to_have_text(re.compile(rf"{re.escape(before.strip())}|\[ \]"), timeout=10_000)
            break
    expect(prompt).to_have_text(re.compile(r"\[\d+\]"))
    return cell.locator(".jp-OutputArea").first


@contextmanager
def jupyter_lab(folder):
    """Everything that Jupyter reads or writes is under `folder`."""
    _set(folder, "apputils-extension/notification", {"fetchNews": "false", "checkForUpdates": False})
    _set(folder, "notebook-extension/tracker", {"windowingMode": "none"})
    (folder / ".config/jupyter_server_config.json").write_text(
        json.dumps({"ServerApp": {"ip": "127.0.0.1", "allow_root": True}, "LabApp": {"extension_manager": "readonly"}})
    )
    token = secrets.token_hex(16)
    places = {
        "JUPYTER_CONFIG_DIR": ".config",
        "JUPYTER_RUNTIME_DIR": ".runtime",
        "JUPYTER_DATA_DIR": ".data",
        "IPYTHONDIR": ".ipython",
    }
    environment = os.environ | {name: str(folder / place) for name, place in places.items()} | {"JUPYTER_TOKEN": token}
    command = [Path(sys.executable).with_name("nnkit"), "lab", "--dir", str(folder), "--no-browser", "--port", "0"]
    with (folder / ".log").open("w") as log, sync_playwright() as playwright:
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            with playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split()) as browser:
                yield Lab(folder, _address(folder, server), token, browser)
        finally:
            server.terminate()
            server.wait()


def _address(folder, server):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*/", log := (folder / ".log").read_text())):
        assert server.poll() is None, log
        assert time.monotonic() < deadline, log
        time.sleep(0.2)
    return found[0]


def _set(folder, plugin, settings):
    path = folder / f".config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))
