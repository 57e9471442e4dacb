"""Against a server on loopback, in a process of its own since GDAL holds Python's lock to open."""

import multiprocessing
import os
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio.shutil
import shapely

from mmrs.errors import UserError
from mmrs.imagery import open_scene, raster
from mmrs.inference import predict_files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="forks")


@pytest.fixture
def server(write_scene, pixels, tmp_path, monkeypatch):
    """Serves a COG of 48 objects. It cuts short every `drops`-th reply, and all after `dies`."""
    long_header = {"TIFFTAG_IMAGEDESCRIPTION": "x" * 32_400}  # so that it takes two requests
    options = {"driver": "COG", "blocksize": 128, "overviews": "NONE"}
    rasterio.shutil.copy(
        write_scene(values=np.tile(pixels, (4, 4, 1)), tags=long_header),
        tmp_path / "a.tif",
        **options,
    )
    whole, context = (tmp_path / "a.tif").read_bytes(), multiprocessing.get_context("fork")
    state = SimpleNamespace(
        **{
            k: context.Value("q", 0)
            for k in ("asked", "sent", "drops", "dies", "once", "version", "no_head")
        }
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.command == "HEAD" and state.no_head.value:
                return self.send_error(403)
            if not self.path.startswith(("/bucket/a.tif", "/bucket/a%20b.tif", "/bucket/cut.tif")):
                return self.send_error(404)
            content = whole[:5000] if "cut" in self.path else whole
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, end = map(int, asked.groups()) if asked else (0, len(content))
            body = content[start : end + 1]
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header(
                "Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(content)}"
            )
            if state.version.value >= 0:
                self.send_header("ETag", f'"{state.version.value}"')
            self.end_headers()
            if self.command == "GET":
                state.asked.value += 1
                number, drops, dies = state.asked.value, state.drops.value, state.dies.value
                if (
                    (drops and number % drops == 0)
                    or 0 < dies < number
                    or number == state.once.value
                ):
                    body = body[: len(body) // 2 * bool(drops)]
                state.sent.value += len(body)
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        process = context.Process(target=http.serve_forever, daemon=True)
        process.start()
        state.host, state.size = f"127.0.0.1:{http.server_port}", len(whole)
    monkeypatch.setattr(raster, "RETRY_SECONDS", (0, 0, 0))
    for name in [name for name in os.environ if re.match("AWS_|.*_proxy$", name, re.I)]:
        monkeypatch.delenv(name)
    settings = {"S3_ENDPOINT": state.host, "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}
    settings |= {"NO_SIGN_REQUEST": "YES", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("CPL_AWS_EC2_API_ROOT_URL", f"http://{state.host}")
    yield state
    process.kill(), process.join()


def boxes_of(found):
    return sorted(found.boxes.tolist())


@pytest.mark.parametrize("drops", [0, 5])
@pytest.mark.parametrize("url", ["http://{}/bucket/a.tif", "s3://bucket/a.tif"])
def test_a_url_gives_what_the_file_does(make_detector, server, tmp_path, url, drops):
    server.drops.value = drops
    found = make_detector()(url.format(server.host))
    assert boxes_of(found) == boxes_of(make_detector()(tmp_path / "a.tif")) and len(found) == 48
    assert found.source == url.format(server.host) and server.asked.value > drops


@pytest.mark.parametrize("request_number", range(1, 5))
def test_a_drop_within_the_header_loses_no_tag(server, request_number):
    server.once.value = request_number
    with open_scene(f"http://{server.host}/bucket/a.tif") as scene:
        assert "TIFFTAG_IMAGEDESCRIPTION" in scene.dataset.tags()
        assert scene.georeference.crs == "EPSG:32631"


def test_only_an_areas_windows_are_fetched(make_detector, server, write_areas, tmp_path):
    area = write_areas({"a": shapely.box(500_000, 5_699_980, 500_020, 5_700_000)})
    url = f"http://me:hush1@{server.host}/bucket/a.tif?signature=hush2"
    absent = url.replace("a.tif", "b.tif")
    report = predict_files(make_detector(aoi=area), [url, absent], tmp_path / "o.csv")
    assert report.detections == 1 and server.sent.value < server.size / 10
    assert list(report.failures) == [f"http://{server.host}/bucket/b.tif"]
    assert "hush" not in repr(report)
    assert not any(b"hush" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_dead_link_ends_the_job_and_it_continues_later(make_detector, server, tmp_path):
    detector, url = make_detector(batch_size=1), f"http://{server.host}/bucket/a.tif"
    server.dies.value = 9
    with pytest.raises(UserError, match="4 attempts"):
        predict_files(detector, [url], tmp_path / "o.csv")
    assert server.asked.value < 100 and detector.backend.images_seen
    server.dies.value, detector.backend.images_seen = 0, 0
    report = predict_files(detector, [url], tmp_path / "o.csv")
    assert report.detections == 48 and not report.failures
    assert detector.backend.images_seen < len(detector.prepare(tmp_path / "a.tif").tiles)


def test_a_local_file_asks_for_nothing_even_after_a_url(make_detector, server, tmp_path):
    url = f"http://{server.host}/bucket/a.tif"
    make_detector().prepare(url).scene.close()
    rasterio.shutil.copy(tmp_path / "a.tif", vrt := tmp_path / "a.vrt", driver="VRT")
    vrt.write_text(vrt.read_text().replace('"1">a.tif', f'"0">/vsicurl/{url}'))
    before = server.asked.value
    with pytest.raises(UserError, match="not a file on this machine"):
        make_detector()(vrt)
    assert server.asked.value == before


@pytest.mark.parametrize("url", ["http://{}/bucket/a.tif", "s3://bucket/a.tif"])
@pytest.mark.parametrize(("then", "now"), [(0, 0), (0, 1), (-1, -1)])
@pytest.mark.slow
def test_work_is_reused_only_if_the_server_vouches_for_the_content(
    make_detector, server, tmp_path, url, then, now
):
    detector, urls = make_detector(), [url.format(server.host), f"http://{server.host}/absent.tif"]
    server.version.value = then
    predict_files(detector, urls, tmp_path / "o.csv", preview=False)
    tiles, detector.backend.images_seen = detector.backend.images_seen, 0
    server.version.value = now
    assert predict_files(detector, urls, tmp_path / "o.csv", preview=False).detections == 48
    assert detector.backend.images_seen == (0 if then == now >= 0 else tiles)


def test_a_server_that_refuses_head_and_a_space_in_the_name(make_detector, server):
    server.no_head.value = 1
    assert len(make_detector()(f"http://{server.host}/bucket/a b.tif")) == 48


@pytest.mark.parametrize("query", ["key=hush1/eu/hush2&sig=hush3", "sig=a/hush", "s=hu%2Fhush"])
@pytest.mark.slow
def test_a_damaged_files_signature_is_in_no_message_or_log(
    make_detector, server, tmp_path, capfd, caplog, query
):
    caplog.set_level("DEBUG")
    urls = [f"http://me:hush4@{server.host}/bucket/{n}.tif?{query}" for n in ("cut", "a")]
    report = predict_files(make_detector(), [*urls, f"{urls[1]}2"], tmp_path / "o.json")
    assert "range requests" in "".join(report.failures.values())
    assert len(set(report.images)) == 2
    assert "hush" not in f"{report}{capfd.readouterr()}{caplog.text}"


@pytest.mark.parametrize(
    "source", ["ftp://me:hush@host/a.tif", "gs://b/a.tif?sig=hush", "sftp://me:a/hush@host/a.tif"]
)
def test_nor_is_that_of_a_url_that_is_refused(make_detector, tmp_path, source):
    for attempt in (
        lambda: predict_files(make_detector(), source, tmp_path / "o.csv"),
        lambda: make_detector(aoi=source),
    ):
        with pytest.raises(UserError) as refusal:
            attempt()
        assert "hush" not in str(refusal.value) and "a.tif" in str(refusal.value)
