"""The page once in the machine's Firefox, through Marionette: Playwright needs its own build."""

import base64
import io
import json
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow

FIREFOX = shutil.which("firefox-esr")
ENTER = "\ue007"
# With no names to look up, it reaches only the page.
PREFERENCES = 'user_pref("marionette.port", 0);\nuser_pref("network.dns.disabled", true);\n'


def until(is_so):
    deadline = time.monotonic() + 120
    while not (answer := is_so()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answer


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self._read()
        self.ask("NewSession")

    def _read(self):
        length = b"".join(iter(lambda: self.stream.read(1) or pytest.fail("It has quit."), b":"))
        return json.loads(self.stream.read(int(length)))

    def ask(self, command, **parameters):
        text = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(text), text))
        self.stream.flush()
        *_, error, answer = self._read()
        assert not error, error
        return answer.get("value")

    def value(self, expression):
        return self.ask("ExecuteScript", script=f"return {expression}", args=[])

    def act(self, kind, *actions):
        self.ask("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])
        until(lambda: self.value("document.body.ariaBusy") == "false")

    def press(self, key):
        self.act("key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key})

    def confirm(self):
        until(lambda: not self.value("document.getElementById('next').disabled"))
        self.press(ENTER)

    def point(self, place, selector=".outline"):
        box = self.value(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
        x, y = box["x"] + place[0] * box["width"], box["y"] + place[1] * box["height"]
        return {"x": round(x), "y": round(y)}

    def drag(self, start, end):
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self.act(
            "pointer", {"type": "pointerMove"} | start, down, {"type": "pointerMove"} | end, up
        )

    def picture(self):
        shot = base64.b64decode(self.ask("TakeScreenshot", full=False))
        return Image.open(io.BytesIO(shot)).convert("RGB")


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(PREFERENCES)
    words = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(words, env={"HOME": profile, "PATH": "/usr/bin:/bin"}) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = until(lambda: file.exists() and file.read_text())
            with socket.create_connection(("127.0.0.1", int(port)), 120) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()


@pytest.mark.skipif(not FIREFOX, reason="needs Debian's firefox-esr")
def test_a_short_review(bare, start_server, firefox):
    gis = bare().add([0.1, 0.1, 0.3, 0.3], [0.6, 0.1, 0.8, 0.3])
    firefox.ask("Navigate", url=start_server(gis.layer).address)
    firefox.press("b")
    until(lambda: firefox.value("document.querySelector('.outline') !== null"))
    middle = firefox.point((0.5, 0.5))
    assert firefox.picture().getpixel(tuple(middle.values()))[0] == pytest.approx(68, abs=4)
    firefox.drag(*[firefox.point((0.2, 0.2))] * 2)
    corner = firefox.point((0, 0))
    firefox.act("wheel", {"type": "scroll", "deltaX": 0, "deltaY": 100} | middle)
    until(lambda: firefox.point((0, 0))["x"] > corner["x"])
    firefox.press("2")
    firefox.drag(firefox.point((0.4, 0.5)), firefox.point((0.7, 0.9)))
    bounds = [[0.6, 0.1, 0.8, 0.3], [0.4, 0.5, 0.7, 0.9]]
    assert gis.found().bounds.values == pytest.approx(np.array(bounds), abs=0.01)
    assert list(gis.found()["class"]) == ["car", "bus"]
    firefox.confirm()
    firefox.confirm()
    firefox.drag(*[firefox.point((0.5, 0.5), "#screen button")] * 2)
    firefox.confirm()
    assert "from screen 1" in firefox.value("document.getElementById('title').textContent")
    assert list(gis.checked().number) == [1, 2]
