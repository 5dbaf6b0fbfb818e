"""The web debugger, tested with a real server and a real browser."""

import base64
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from progverify import InputError
from progverify.web.drafts import DraftStore, get_drafts_directory
from progverify.web.handlers import REQUEST_HANDLERS

CORRIDOR_SPEC = """\
use karel.harvester
property short: always col < 6 or markers[6, 5] > 0
"""
PLANT_SPEC = """\
state x in [0.5, 1]
action u in [-1, 1]
step { x' = x + 0.1*u }
reward -abs(x)
horizon 30
property small: always abs(x) <= 1.5
"""
KEY_SPEC = """\
param height = 1
param width = 3
state row = 0
state col = 0
state has_key = false
layer yellow_key[r, c] = c == 2 and not has_key
action pickup { has_key = true }
policy { DEF run m( pickup m) }
"""
FILES = {
    "key.spec": KEY_SPEC,
    "corridor.spec": CORRIDOR_SPEC,
    "walk.karel": "DEF run m( WHILE c( frontIsClear c) w( pickMarker move w) m)",
    "plant.spec": PLANT_SPEC,
    "away.ctl": "# 🚗 <img src=x onerror=alert(1)>\nu = x\n",
    "two.machine": "mode down { u = -1 }\nmode rest { u = 0 }\nstart -> down\n"
    "down -> rest when x <= 0\ndown -> down\nrest -> rest\n",
    "notes.karel": "DEF run m(\n# first\nmove # one cell\nm)",
    "inline.spec": PLANT_SPEC + "# plant\npolicy {\n  u = -x  # inline\n}\n",
    "quoted.ctl": '# the "gain"\nu=-x\n',
    "split.machine": 'mode a "quoted.ctl"\nstart -> a  # entry\n',
    "broken.ctl": "u = 100*x +",
    "leaky.spec": 'use "../secret.spec"\n',
}
SECRET = "state swordfish ="


@contextmanager
def start_server(directory, state_directory, port=0):
    """Yields the URL that `serve` prints. The server must log nothing."""
    command = [sys.executable, "-m", "progverify", "serve", str(directory), "--port", str(port)]
    environment = os.environ | {"XDG_STATE_HOME": str(state_directory)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as server:
        try:
            yield server.stdout.readline().split()[0]
        finally:
            server.send_signal(signal.SIGINT)
        assert server.stdout.read() == ""
    assert server.returncode == 0


@pytest.fixture(scope="module")
def served_directory(tmp_path_factory):
    (directory := tmp_path_factory.mktemp("page") / "served").mkdir(mode=0o700)
    for name, text in FILES.items():
        (directory / name).write_text(text)
    for name in ("secret.spec", "secret.ctl", "secret.karel"):
        (directory.parent / name).write_text(SECRET)
    (directory / "link.spec").symlink_to(directory.parent / "secret.spec")
    return directory


@pytest.fixture(scope="module")
def address(served_directory):
    with start_server(served_directory, served_directory.parent / "state") as url:
        yield url


@pytest.fixture
def policy_file(served_directory, request):
    """A policy for plant.spec that has no draft yet."""
    path = served_directory / f"{request.node.name}.ctl"
    path.write_text("u = x\n")
    return path


class Page:
    def __init__(self, browser, address):
        self.browser, self.address = browser, address

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        script = (
            "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        )
        return self.browser.execute_script(script, selector)

    def wait_until(self, condition):
        WebDriverWait(self.browser, 120, 0.05).until(lambda _: condition())

    def open_pair(self, spec, policy):
        self.browser.get("about:blank")
        self.browser.get(f"{self.address}#{urlencode({'spec': spec, 'policy': policy})}")
        self.wait_until_loaded()

    def wait_until_loaded(self):
        self.wait_until(lambda: self["#caption"].text or self["#error"].text)

    def reload_page(self):
        self.browser.refresh()
        self.wait_until_loaded()

    def get_editor_text(self):
        return self["#text"].get_property("value")

    def wait_until_saved(self):
        self.wait_until(lambda: self["#draft"].text.startswith("Draft saved"))

    def wait_for_rewards(self):
        self.wait_until(lambda: "–" not in self.get_texts("#rewards td"))
        return self.get_rewards()

    def click_and_wait(self, selector):
        self[selector].click()
        self.wait_until(lambda: not self["#busy"].text)

    def set_editor_text(self, text):
        self["#text"].clear()
        self["#text"].send_keys(text)

    def get_rewards(self):
        return [float(text) for text in self.get_texts("#rewards td")]

    def save_screenshot(self, name):
        if directory := os.environ.get("SCREENSHOTS"):
            self.browser.save_screenshot(Path(directory, f"{name}.png"))


@pytest.fixture(scope="module")
def page(address):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = """headless disable-gpu disable-quic no-first-run disable-background-networking
        disable-component-update disable-sync window-size=1280,860"""
    if os.geteuid() == 0:
        flags += " no-sandbox"
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        yield Page(browser, address)
        assert not [entry for entry in browser.get_log("browser") if entry["source"] != "network"]


def test_page_steps_edits_and_resets_a_karel_program(page):
    page.open_pair("corridor.spec", "walk.karel")
    original, new, best = page.get_rewards()
    assert 0 < original == new == best
    running = []
    for button in ("#forward", "#forward", "#forward", "#back"):
        running += page.get_texts("mark.running")
        page.click_and_wait(button)
    assert ["frontIsClear" in running[0], *running[1:3]] == [True, "pickMarker", "move"]
    assert page.get_texts("mark.running") == ["move"]
    page.save_screenshot("karel")

    page.set_editor_text("DEF run m( move jump m)")
    page.wait_until(lambda: page.get_texts("mark.invalid") == ["jump"])
    assert "editor:1:17" in page["#error"].text
    page.save_screenshot("error")
    page.set_editor_text("DEF run m( move m)")
    page.click_and_wait("#submit")
    assert page.get_rewards() == [original, 0, original] and not page["#error"].is_displayed()
    page.click_and_wait("#reset")
    assert page.get_rewards() == [original] * 3


@pytest.mark.slow
def test_page_draws_the_layers_of_a_world_with_a_legend(page):
    def get_key_cell_color():
        data_url = page.browser.execute_script("return arguments[0].toDataURL()", page["canvas"])
        with Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))) as image:
            return bytes(image.convert("RGB").getpixel((700, 60))).hex()

    page.open_pair("key.spec", "")
    assert page.get_texts(".legend li") == ["yellow_key"]
    assert page["canvas"].get_attribute("aria-label") == "The robot is in row 0 and column 0"
    assert get_key_cell_color() == "f5d84a"
    page.save_screenshot("layers")
    page["#end"].click()
    assert get_key_cell_color() == "faf8f2"


def test_page_plays_a_counterexample(page):
    page.open_pair("corridor.spec", "walk.karel")
    page.click_and_wait("#verify")
    assert page.get_texts("#verdicts b")[-1] == "refuted"
    page.click_and_wait("#verdicts li:last-child button")
    page.wait_until(lambda: page["#play"].text == "Play")
    assert "column 6" in page["canvas"].get_attribute("aria-label")
    assert page["#caption"].text.startswith("step 2")
    page.save_screenshot("counterexample")
    page["#text"].send_keys(" ")
    assert not page.get_texts("#verdicts li")


def test_page_plots_and_verifies_a_controller(page):
    page.open_pair("plant.spec", "away.ctl")
    assert page.get_texts("mark.running") == ["x"] and not page.get_texts("img")
    assert len(page.get_texts("svg.plot")) >= 2
    page.click_and_wait("#verify")
    assert page.get_texts("#verdicts b") == ["refuted"]
    page.click_and_wait("#verdicts button")
    page.click_and_wait("#end")
    page.save_screenshot("controller")
    page.set_editor_text("u = -x")
    page.click_and_wait("#submit")
    page.click_and_wait("#verify")
    original, new, best = page.get_rewards()
    assert original < new == best and page.get_texts("#verdicts b") == ["proved"]


def test_page_opens_a_policy_with_a_syntax_error_for_editing(page):
    page.open_pair("plant.spec", "quoted.ctl")
    Select(page["#policy"]).select_by_value("broken.ctl")
    page.wait_until(lambda: "editor:1:12" in page["#error"].text)
    page.click_and_wait("#verify")
    assert page["#text"].get_property("value") == FILES["broken.ctl"]
    assert not page.get_texts("#verdicts li")


def test_page_highlights_the_running_mode_of_a_machine(page):
    page.open_pair("plant.spec", "two.machine")
    page.click_and_wait("#forward")
    assert page.get_texts(".node.running") == ["down"]
    page.click_and_wait("#end")
    assert page.get_texts(".node.running") == ["rest"]
    page.save_screenshot("machine")
    page.open_pair("examples.shuttle", "")
    for _ in range(6):
        page.click_and_wait("#forward")
    assert len(page.get_texts(".node.running")) == 1
    page.save_screenshot("karel-machine")


def test_draft_and_best_text_survive_reload_and_selection_changes(page, policy_file):
    page.open_pair("plant.spec", policy_file.name)
    page.set_editor_text("u = -x  # best")
    page.click_and_wait("#submit")
    original, _, best = page.get_rewards()
    page.set_editor_text("u = 0  # edit")
    page.reload_page()
    assert page.get_editor_text() == "u = 0  # edit"
    assert page.wait_for_rewards()[::2] == [original, best]

    page["#spec"].send_keys(Keys.ARROW_UP)
    assert page["#spec"].get_property("value") != "plant.spec"
    page.wait_until(lambda: page.get_editor_text() == "u = x\n")
    page["#spec"].send_keys(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_UP)
    page.wait_until(lambda: page.get_editor_text() == "u = 0  # edit")
    Select(page["#policy"]).select_by_value("quoted.ctl")
    page.wait_until(lambda: page.get_editor_text() == FILES["quoted.ctl"])
    Select(page["#policy"]).select_by_value(policy_file.name)
    assert page.wait_for_rewards()[::2] == [original, best]
    assert page.get_editor_text() == "u = 0  # edit"

    page.click_and_wait("#recall")
    assert page.get_editor_text() == "u = -x  # best"
    page.click_and_wait("#reset")
    page.reload_page()
    assert page.get_editor_text() == policy_file.read_text() == "u = x\n"
    page.click_and_wait("#undo")
    assert page.get_editor_text() == "u = 0  # edit"
    page.save_screenshot("draft")


def test_changed_file_keeps_edited_draft_and_replaces_unedited_draft(page, policy_file):
    page.open_pair("plant.spec", policy_file.name)
    page.set_editor_text("u = 0 +")
    policy_file.write_text("u = 2*x\n")
    page.reload_page()
    assert page.get_editor_text() == "u = 0 +" and "file has changed" in page["#draft"].text
    page.click_and_wait("#reset")
    assert page.get_editor_text() == "u = 2*x\n" and "file has changed" not in page["#draft"].text
    policy_file.write_text("u = 3*x\n")
    page.reload_page()
    assert page.get_editor_text() == "u = 3*x\n" and "file has changed" not in page["#draft"].text


def test_best_text_is_kept_when_changed_task_rejects_it(page, policy_file):
    spec_file = policy_file.with_suffix(".spec")
    spec_file.write_text(PLANT_SPEC.replace("step {", "state y = 0\nstep { y' = y;"))
    page.open_pair(spec_file.name, policy_file.name)
    page.set_editor_text("u = y - x")
    page.click_and_wait("#submit")
    page.click_and_wait("#reset")
    spec_file.write_text(PLANT_SPEC)
    page.reload_page()
    page.click_and_wait("#submit")
    page.click_and_wait("#recall")
    assert page.get_editor_text() == "u = y - x" and "`y`" in page["#error"].text


@pytest.mark.slow
def test_draft_survives_server_restart_and_stays_with_its_directory(
    page, policy_file, served_directory, tmp_path
):
    state_directory = served_directory.parent / "state"
    for name in ("plant.spec", policy_file.name):
        shutil.copy(served_directory / name, tmp_path)
    page.open_pair("plant.spec", policy_file.name)
    page.set_editor_text("u = 1")
    page.wait_until_saved()

    with start_server(tmp_path, state_directory) as first_url:
        other_page = Page(page.browser, first_url)
        other_page.open_pair("plant.spec", policy_file.name)
        assert other_page.get_editor_text() == "u = x\n"
        other_page.set_editor_text("u = -x")
        other_page.click_and_wait("#submit")
        other_page.wait_until_saved()
        # The server has the draft, so it does not depend on the port.
        assert page.browser.execute_script("return localStorage.length") == 0
    other_page["#text"].send_keys(" + 1")
    other_page.wait_until(lambda: "this browser only" in other_page["#draft"].text)

    with start_server(tmp_path, state_directory, urlsplit(first_url).port) as second_url:
        assert send_request(first_url, "/api/files", {})[0] == 403
        other_page = Page(page.browser, second_url)
        other_page.open_pair("plant.spec", policy_file.name)
        assert other_page.get_editor_text() == "u = -x + 1"
        other_page.wait_until_saved()
        pair = {"spec": "plant.spec", "policy": policy_file.name}
        draft = json.loads(send_request(second_url, "/api/load_draft", pair)[1])["draft"]
        assert (draft["text"], draft["bestText"]) == ("u = -x + 1", "u = -x")
    assert (
        json.loads(send_request(page.address, "/api/load_draft", pair)[1])["draft"]["text"]
        == "u = 1"
    )
    assert (state_directory / "progverify" / "drafts").stat().st_mode & 0o777 == 0o700


def test_browser_stores_no_token_and_cannot_open_page_without_it(page):
    page.open_pair("plant.spec", "quoted.ctl")
    assert page.browser.get_cookies() == []
    stored = page.browser.execute_script("return JSON.stringify([localStorage, sessionStorage])")
    assert urlsplit(page.address).path.strip("/") not in stored
    page.browser.get(get_origin(page.address))
    assert "token is missing" in page["body"].text


def get_origin(address):
    return f"http://{urlsplit(address).netloc}"


def send_request(address, path, body=None, **headers):
    """`path` is appended to the path of `address`, which is the token."""
    path = urlsplit(address).path.removesuffix("/") + path
    connection = HTTPConnection(urlsplit(address).netloc)
    headers = {"Content-Type": "application/json"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    text = body if isinstance(body, str | None) else json.dumps(body)
    connection.request("GET" if body is None else "POST", path, text, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.mark.parametrize(
    ("spec", "policy", "expected"),
    [
        ("corridor.spec", "notes.karel", "DEF run()\n  # first\n  move  # one cell\n"),
        ("inline.spec", "", "u = -x  # inline\n"),
        ("plant.spec", "quoted.ctl", FILES["quoted.ctl"]),
        (
            "plant.spec",
            "split.machine",
            'mode a {\n  # the "gain"\n  u = -x\n}\nstart -> a  # entry\n',
        ),
    ],
)
def test_open_returns_policy_text_with_comments(address, spec, policy, expected):
    _, response = send_request(address, "/api/open", {"spec": spec, "policy": policy})
    assert json.loads(response) == {"text": expected}


def test_every_route_rejects_missing_or_wrong_token(address):
    token = urlsplit(address).path.strip("/")
    assert re.fullmatch("[0-9a-f]{48}", token)
    routes = [("/", None), ("/page.js", None)]
    routes += [(f"/api/{name}", {}) for name in (*REQUEST_HANDLERS, "load_draft", "save_draft")]
    for wrong_token in ("", token[:-1], token + "0", "0" * 48, "%C3%A9"):
        for path, body in routes:
            status, text = send_request(f"{get_origin(address)}/{wrong_token}", path, body)
            assert status == 403 and token not in text


def test_page_response_keeps_token_out_of_referer_and_cookies(address):
    with urlopen(address.removesuffix("/")) as response:
        assert response.url == address
        assert response.headers["Referrer-Policy"] == "same-origin"
        assert "Set-Cookie" not in response.headers


def test_draft_store_reports_corrupt_file_and_unwritable_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    store = DraftStore(tmp_path)
    store.save_draft("a.spec", "../a.ctl", {"text": "u = 1"})
    (path,) = get_drafts_directory().iterdir()
    path.write_text("{")
    with pytest.raises(InputError, match="corrupt"):
        store.load_draft("a.spec", "../a.ctl")
    monkeypatch.setenv("XDG_STATE_HOME", str(path))
    with pytest.raises(InputError, match="cannot write"):
        store.save_draft("a.spec", "", {})


def test_server_rejects_foreign_origin_host_and_content_type(address):
    port = urlsplit(address).port
    assert urlsplit(address).hostname == "127.0.0.1"
    assert send_request(address, "/api/files", {}, Origin=get_origin(address))[0] == 200
    assert send_request(address, "/", Host=f"localhost:{port}")[0] == 200
    for origin in ("http://example.test", "null", f"http://127.0.0.1:{port + 1}"):
        assert send_request(address, "/api/files", {}, Origin=origin)[0] == 403
    assert send_request(address, "/", Host=f"example.test:{port}")[0] == 403
    assert send_request(address, "/api/files", {}, Content_Type="text/plain")[0] == 415


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("open", {"spec": "../secret.spec", "policy": ""}),
        ("open", {"spec": "link.spec", "policy": ""}),
        ("open", {"spec": "leaky.spec", "policy": ""}),
        ("open", {"spec": "plant.spec", "policy": "../secret.ctl"}),
        ("check", {"spec": "corridor.spec", "text": 'mode a "../secret.karel"\nstart -> a'}),
    ],
)
def test_server_reads_no_file_outside_the_served_directory(address, name, body):
    status, text = send_request(address, f"/api/{name}", body)
    assert status == 400 and "outside" in text and "swordfish" not in text


def test_server_rejects_malformed_requests(address):
    assert send_request(address, "/../answers.py")[0] == 404
    for body in ("", "[", "[1]", '{"spec": 1, "text": ""}', '{"spec": "\\u0000", "text": ""}'):
        assert send_request(address, "/api/check", body)[0] == 400


def test_serve_exits_2_if_the_port_is_in_use(address, command):
    process = command("serve", "--port", urlsplit(address).port)
    assert process.returncode == 2 and "cannot listen" in process.stderr
