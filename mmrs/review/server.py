"""The review page's server. It answers only this machine, and only with its token."""

import json
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from mmrs.errors import UserError
from mmrs.review.editing import Conflict, Unchecked
from mmrs.review.pictures import as_jpeg, open_searched
from mmrs.review.session import Session

HOST = "127.0.0.1"
_LARGEST_PICTURE = 2560  # px a side
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
# Python asks the machine, and some Windows machines call a script plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FORBIDDEN = "This is not the page's address. Open the one that `mmrs review` printed last."


class _Quiet(WSGIRequestHandler):
    def log_request(self, *args: Any) -> None:
        """Every address holds the token."""


def serve(session: Session, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """Return a server that is ready to run, and its page's address."""
    plots, token = session.plots, secrets.token_urlsafe(24)
    if plots.numbers:  # so that missing images are refused here, and not on the page
        open_searched(plots.plot(plots.numbers[0])[0], plots.job, plots.path).close()
    server = make_server(HOST, port, application(session, token), True, request_handler=_Quiet)
    return server, f"http://{HOST}:{server.port}/{token}/"


def application(session: Session, token: str) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path=f"/{token}")
    app.config["MAX_CONTENT_LENGTH"] = 2**23
    _guard(app, token)

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[dict[str, Any], int]:
        cell = {"cell": error.cell} if isinstance(error, Unchecked) else {}
        return {"error": str(error), **cell}, 409 if isinstance(error, Conflict) else 400

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"/{token}/next")
    @app.get(f"/{token}/plots/<int:cell>")
    @app.get(f"/{token}/screens/<int:screen>")
    def step(cell: int | None = None, screen: int | None = None) -> dict[str, Any]:
        return session.step(cell, screen)

    @app.post(f"/{token}/screens/<int:screen>")
    def see_screen(screen: int) -> dict[str, Any]:
        session.see_screen(screen, *_sent(version=str, opened=list))
        return {}

    @app.post(f"/{token}/plots/<int:cell>")
    def save(cell: int) -> dict[str, Any]:
        return session.save(cell, *_sent(version=str, marks=list, checked=bool))

    @app.post(f"/{token}/classes/add")
    def add_class() -> dict[str, Any]:
        session.add_class(*_sent(name=str, split_from=str | None))
        return {}

    @app.post(f"/{token}/classes/remove")
    def remove_class() -> dict[str, Any]:
        session.remove_class(*_sent(name=str))
        return {}

    @app.get(f"/{token}/learning")
    def learning() -> dict[str, Any]:
        return session.assistant.describe() if session.assistant else {}

    @app.post(f"/{token}/map/<any(begin, finish):step>")
    def map_ground(step: str) -> dict[str, Any]:
        assistant = session.assistant or abort(404)
        assistant.begin_map() if step == "begin" else assistant.finish_map()
        return {}

    @app.get(f"/{token}/scenes")
    def scene_names() -> list[str]:
        return [scene.info.source for scene in session.plots.scenes]

    @app.get(f"/{token}/scenes/<int:index>")
    def scene_map(index: int) -> dict[str, Any]:
        return session.scene_map(index)

    @app.get(f"/{token}/scenes/<int:index>/centres")
    def centres(index: int) -> list:
        return session.centres(index, _box())

    @app.get(f"/{token}/scenes/<int:index>/picture")
    def picture(index: int) -> Response:
        most = int(np.clip(request.args.get("most", 1024, int), 1, _LARGEST_PICTURE))
        pixels, box, share_done = session.picture(index, _box(), most)
        headers = {"X-Picture": json.dumps({"box": box, "ready": share_done})}
        headers["Cache-Control"] = "private, max-age=600" if share_done == 1 else "no-store"
        return Response(as_jpeg(pixels, 95), headers=headers, mimetype="image/jpeg")

    @app.get(f"/{token}/totals")
    def totals() -> dict[str, Any]:
        if not 0 < (precision := request.args.get("precision", 0.1, float)) < 1:
            abort(400)
        return session.totals(precision)

    return app


def _guard(app: Flask, token: str) -> None:
    @app.before_request
    def admit() -> Response | None:
        # Another name for this address is another site's, which has rebound its DNS.
        is_local = request.host.partition(":")[0] in (HOST, "localhost")
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        origin = request.origin or (None if request.method == "POST" else f"http://{request.host}")
        if is_local and has_token and origin == f"http://{request.host}":
            return None
        return Response(_FORBIDDEN, 403, mimetype="text/plain")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if request.endpoint in ("page", "static") and response.status_code == 200:
            response.mimetype = _TYPES.get(Path(request.path).suffix, "text/html")
        return response


def _sent(**kinds: Any) -> list[Any]:
    """The values of the request's JSON under these keys, each of its stated type."""
    sent = request.get_json()
    if not (isinstance(sent, dict) and all(isinstance(sent.get(k), kinds[k]) for k in kinds)):
        abort(400)
    return [sent.get(key) for key in kinds]


def _box() -> np.ndarray:
    box = np.array([request.args.get(key, np.nan, float) for key in ("x1", "y1", "x2", "y2")])
    if not np.isfinite(box).all():
        abort(400)
    return box
