"""Follows docs/tutorial-count.md on a generated scene, with a script in the browser's place."""

import re
import shlex
from pathlib import Path

import geopandas
import numpy as np
from werkzeug.serving import BaseWSGIServer

from mmrs.cli import main

PAGE = (Path(__file__).parents[2] / "docs/tutorial-count.md").read_text(encoding="utf-8")


def test_the_tutorial_leads_from_a_scene_to_a_report(orchard, tmp_path, monkeypatch, capsys):
    """The reviewer takes the orchard's circles for the vehicles, and so knows the true total."""
    scene = orchard(0, 640, kinds=1)
    scene.write(tmp_path / "city.tif")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mmrs.review.learning.Learning._learn", lambda _: None)
    monkeypatch.setattr("webbrowser.open", (addresses := []).append)

    def check_everything(server):
        page, own = server.app.test_client(), {"Origin": "http://localhost"}
        root = "/" + addresses[0].split("/")[3]
        while (step := page.get(f"{root}/next").json)["plot"] or step["screen"]:
            if screen := step["screen"]:
                sent = {
                    "version": screen["version"],
                    "opened": [p["number"] for p in screen["plots"]],
                }
                answer = page.post(f"{root}/screens/{screen['number']}", json=sent, headers=own)
            else:
                plot, boxes = step["plot"], scene.objects.boxes
                low, high = np.reshape(plot["box"], (2, 2))
                inside = boxes[((low < boxes.centres) & (boxes.centres < high)).all(1)].corners
                marks = [
                    {"id": None, "name": "vehicle", "corners": c, "score": None}
                    for c in inside.tolist()
                ]
                sent = {"version": plot["version"], "marks": marks, "checked": True}
                answer = page.post(f"{root}/plots/{plot['cell']}", json=sent, headers=own)
            assert answer.status_code == 200, answer.json
        server.server_close()

    monkeypatch.setattr(BaseWSGIServer, "serve_forever", check_everything)
    for command in re.findall(r"^```sh\nmmrs (.*)\n```", PAGE, re.M):
        assert main(shlex.split(command)) == 0
    assert "Wrote cars.gpkg and cars.preview.jpg" in capsys.readouterr().out
    cells = geopandas.read_file("cells.gpkg")
    assert cells["vehicle_estimate"].sum() == len(scene.objects)
    assert "research use" in Path("cars.html").read_text(encoding="utf-8")
