"""How soon the review page's picture follows a zoom or a pan, on a small and a large scene.

    python benchmarks/review_page.py [--sides 3000 30000] [--objects 1000000] [--layouts jpeg ...]

The scenes and their detections are generated. A time runs in Chromium, from the gesture until the
sharp picture is drawn. CPU is that of the server and the browser together. The large scene takes up
to 2.7 GB in the temporary folder.
"""

import argparse
import shutil
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
from playwright.sync_api import sync_playwright
from rasterio.transform import Affine
from rasterio.windows import Window

from mmrs.geometry import Objects
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend
from mmrs.models.card import ModelCard
from mmrs.review.server import serve
from mmrs.review.session import Session

TILE, SIDE = 1024, 16
BLOCKS = {"tiled": True, "blockxsize": 512, "blockysize": 512}
LAYOUTS = {
    "striped": {},
    "jpeg": BLOCKS | {"compress": "jpeg", "photometric": "ycbcr"},
    "jpeg+overviews": BLOCKS | {"compress": "jpeg", "photometric": "ycbcr"},
    "deflate": BLOCKS | {"compress": "deflate", "zlevel": 1},
    "striped+deflate": {"compress": "deflate", "zlevel": 1},
}
# Does something in the page, and resolves with the milliseconds until that is idle and painted.
TIMED = """async ([kind, ...values]) => {
  const [start, view] = [performance.now(), document.getElementById("view")];
  const frame = () => new Promise(requestAnimationFrame);
  if (kind === "click") document.getElementById(values[0]).click();
  if (kind === "wheel") view.dispatchEvent(new WheelEvent("wheel", { deltaY: values[0], clientX: 500, clientY: 380 }));
  if (kind === "pan") view.dispatchEvent(new PointerEvent("pointermove", { pointerId: 1, clientX: values[0], clientY: values[1] }));
  await new Promise((resolve) => {
    const check = () => document.body.ariaBusy === "false" && resolve();
    new MutationObserver(check).observe(document.body, { attributes: true });
    check();
  });
  await frame();
  return performance.now() - start;
}"""  # noqa: E501


class StandIn(Backend):
    def __init__(self, per_tile: int) -> None:
        super().__init__(ModelCard(("car",), TILE, "crop", {"test_cfg": {}}, object_side=SIDE))
        self.rng, self.per_tile = np.random.default_rng(0), per_tile

    def __call__(self, images: np.ndarray, *thresholds: object) -> list:
        corners = self.rng.uniform(0, TILE - SIDE, (len(images), self.per_tile, 2))
        return [Objects.of(np.hstack([xy, xy + SIDE]), 0, 0.9) for xy in corners]


def write_scene(path: Path, side: int, layout: str) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (128, side // 4, 3), dtype=np.uint8)
    rows = cv2.resize(noise, (side, 512)).transpose(2, 0, 1).copy()
    place = {"crs": "EPSG:32631", "transform": Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)}
    shape = {"width": side, "height": side, "count": 3, "dtype": "uint8", "bigtiff": "yes"}
    with (
        rasterio.Env(GDAL_CACHEMAX=2**28),
        rasterio.open(path, "w", **shape, **place, **LAYOUTS[layout]) as file,
    ):
        for top in range(0, side, 512):
            height = min(512, side - top)
            file.write(rows[:, :height], window=Window(0, top, side, height))
        if layout.endswith("overviews"):
            file.build_overviews([2**level for level in range(1, 7)])


def measure(browser, layer: Path) -> str:
    server, address = serve(session := Session(layer))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(600_000)
    processes = browser.new_browser_cdp_session()

    def cpu() -> float:
        found = processes.send("SystemInfo.getProcessInfo")["processInfo"]
        return time.process_time() + sum(each["cpuTime"] for each in found)

    def timed(*gesture) -> tuple[float, float]:
        page.evaluate(TIMED, ["nothing"])  # so that the last gesture's frames are not counted
        start = cpu()
        return page.evaluate(TIMED, gesture), 1000 * (cpu() - start)

    start = cpu()
    page.goto(address)
    page.wait_for_selector("#next:enabled")
    timed("click", "explore")
    overview, rng, moves, plots = cpu() - start, np.random.default_rng(0), [], []
    for _ in range(3):
        timed("click", "fit")
        page.wait_for_selector("#next:enabled")
        if page.is_visible("#view"):
            plots.append(timed("click", "next"))
        while not page.is_visible("#view"):
            page.click("#next")
            page.wait_for_selector("body[aria-busy=false]")
        for _ in range(14):  # out from the plot to the whole scene, and a long pan at each zoom
            moves.append(timed("wheel", 140))
            page.mouse.move(500, 380)
            page.mouse.down(button="right")
            moves.append(timed("pan", *rng.uniform([100, 100], [900, 650])))
            page.mouse.up(button="right")
    page.close()
    server.shutdown()
    session.close()
    (wall, used), shares = np.transpose(moves), [50, 95, 100]
    figures = ("/".join(f"{ms:.0f}" for ms in np.percentile(each, shares)) for each in (wall, used))
    return (
        "zoom or pan, median/95%/worst: {} ms, {} ms of CPU; ".format(*figures)
        + f"first whole view {overview:.1f} s of CPU; "
        + f"next plot {np.median(plots, 0)[1]:.0f} ms of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sides", type=int, nargs="+", default=[3000, 30000])
    parser.add_argument("--objects", type=int, default=1_000_000, help="on 30,000 px, roughly")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--folder", type=Path, help="keeps the layers, for another run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for side in args.sides:
            scene = (args.folder or Path(temporary)) / f"{side}.tif"
            for layout in args.layouts:
                write_scene(scene, side, layout)
                if not (layer := scene.with_suffix(".gpkg")).exists():
                    detector = Detector(StandIn(args.objects // 1200))
                    predict_files(detector, [scene], layer, preview=False)
                print(f"{side:,} px, {layout}: {measure(browser, layer)}", flush=True)


if __name__ == "__main__":
    main()
