"""The review page's server. It answers only this machine, and only with its token."""

import secrets
import threading
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from mmrs.errors import UserError
from mmrs.review.counting import Counts
from mmrs.review.editing import Conflict, PlotView
from mmrs.review.pictures import as_jpeg, open_searched, read_window
from mmrs.review.plots import Plots
from mmrs.review.wording import describe_total, shown_parts

HOST = "127.0.0.1"
_PICTURE_SIDE, _PLOTS_AHEAD = 1600, 3
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class _Quiet(WSGIRequestHandler):
    def log_request(self, *args: Any) -> None:
        """Every address holds the token."""


def serve(layer: Path, port: int = 0, seed: int | None = None) -> tuple[BaseWSGIServer, str]:
    """Return a server that is ready to run, and its page's address."""
    plots, token = Plots(layer), secrets.token_urlsafe(24)
    plots.begin(seed)
    if plots.numbers:  # so that missing images are refused here, and not on the page
        open_searched(plots.plot(plots.numbers[0])[0], plots.job, layer).close()
    server = make_server(HOST, port, _application(plots, token), True, request_handler=_Quiet)
    return server, f"http://{HOST}:{server.port}/{token}/"


def _application(plots: Plots, token: str) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path=f"/{token}")
    app.config["MAX_CONTENT_LENGTH"] = 2**23
    counts, in_layer, in_images = Counts(plots), threading.Lock(), threading.Lock()
    counts.read(by_area=False)
    scene_of = lru_cache(8)(lambda scene: open_searched(scene, plots.job, plots.path))

    @app.before_request
    def guard() -> None:
        # Another name for this address is another site's, which has rebound its DNS.
        is_local = request.host.partition(":")[0] in (HOST, "localhost")
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        origin = request.origin or (None if request.method == "POST" else f"http://{request.host}")
        if not (is_local and has_token and origin == f"http://{request.host}"):
            abort(403)

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 409 if isinstance(error, Conflict) else 400

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"/{token}/plots/<int:number>")
    def show(number: int) -> dict[str, Any]:
        """Number 0 stands for the next plot to check."""
        with in_layer, plots.opened() as file:
            ahead = list(islice(plots.waiting(), _PLOTS_AHEAD))
            job = {key: getattr(plots.job, key) for key in ("classes", "geometry", "model")}
            number = number or next(iter(ahead), 0)
            plot = PlotView(plots, number).describe(file) if number else None
            earlier = max(
                (n for n in plots.coverage().checked if n < number or not number), default=0
            )
        return {**job, "layer": plots.path.name, "plot": plot, "ahead": ahead, "earlier": earlier}

    @app.post(f"/{token}/plots/<int:number>")
    def save(number: int) -> dict[str, str]:
        sent = request.get_json()
        if not (isinstance(sent, dict) and {"version", "objects", "checked"} <= set(sent)):
            abort(400)
        with in_layer, plots.opened(writes=True) as file:
            view = PlotView(plots, number)
            return {
                "version": view.save(file, sent["version"], sent["objects"], bool(sent["checked"]))
            }

    @app.get(f"/{token}/pictures/<int:number>")
    def picture(number: int) -> Response:
        with in_layer:
            view = PlotView(plots, number)
        with in_images:
            pixels = read_window(scene_of(view.scene), view.box, _PICTURE_SIDE)
        headers = {"Cache-Control": "private, max-age=600"}
        return Response(as_jpeg(pixels), headers=headers, mimetype="image/jpeg")

    @app.get(f"/{token}/estimate")
    def total() -> dict[str, Any]:
        with in_layer:
            now = counts.read(max(request.args.get("precision", 0.1, float), 0.001), by_area=False)
        checked, rows = now["plots"]["random"], []
        for part in shown_parts(now):
            for name, row in part["classes"].items():
                title = f"{name}, visit {part['visit']}" if now["table"] else name
                rows.append({"title": title, "text": describe_total(row, now), **row})
        return {"rows": rows, "checked": checked, "remarks": now["remarks"]}

    return app
