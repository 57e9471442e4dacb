// What lies under the marks: one scene's pictures, and dots for the objects beyond the plot.
// What it holds is drawn at once wherever the camera goes, and is sharpened when more arrives.
import * as server from "./server.js";
import { clipped, covers, grown, sizeOf } from "./shapes.js";

const MOST_PICTURES = 8;
const ENOUGH = 0.85; // of the detail that the screen can show
const TILE_MARGIN = 0.04; // on a screen, so that an object on the edge can be told
const [PLOT_PICTURE, TILE_PICTURE] = [2000, 320]; // px a side at most
const ASK_AGAIN = 400; // ms, for an overview that the server is still making

/** The same request for a plot that is ahead and for one that is shown, so the browser has it. */
export async function pictureOf({ scene, surroundings, beside = [] }) {
  const own = server.picture(scene.index, clipped(surroundings, scene.size), PLOT_PICTURE);
  // The plot can be checked without an adjoining file.
  const others = beside.map(({ index, own, box }) => server.picture(index, own, PLOT_PICTURE).then(({ bitmap }) => ({ bitmap, box }), () => []));
  return { ...(await own), beside: (await Promise.all(others)).flat() };
}

export const tileOf = ({ box, scene }) => server.picture(scene.index, clipped(grown(box, TILE_MARGIN), scene.size), TILE_PICTURE);

let aheadTurns = 0;

/** One at a time, so that no save waits behind them. A further call ends it. */
export async function fetchAhead(plots) {
  const turn = ++aheadTurns;
  for (const plot of plots) if (turn === aheadTurns) await (plot.is_tile ? tileOf : pictureOf)(plot).catch(() => {});
}

const detailOf = ({ bitmap, box }) => bitmap.width / sizeOf(box)[0];

export class Backdrop {
  dots = [];
  shareReady = 1;
  #pictures = [];
  #following = new Set();
  #dotsBox = "";

  /** `onNews` is called when there is more to draw, `onIdle` when a kind of request has ended. */
  constructor(scene, camera, { onNews, onIdle, onError }, first) {
    Object.assign(this, { scene, camera, onNews, onIdle, onError, first, isInUse: true });
  }

  get isFollowing() {
    return this.#following.size > 0;
  }

  get #held() {
    return [...(this.first ? [this.first] : []), ...this.#pictures];
  }

  get #inView() {
    return clipped(this.camera.box, this.scene.size);
  }

  get #detailNeeded() {
    return Math.min(1, this.camera.scale * devicePixelRatio);
  }

  /** The sharpest on top, and none that it hides. Without a GPU, each takes some milliseconds. */
  draw(context) {
    // Detail beyond the screen's is worth nothing, so the latest of those that have it wins.
    const worth = (picture) => Math.min(detailOf(picture), ENOUGH * this.#detailNeeded);
    const sharpest = this.#held.reverse().sort((a, b) => worth(b) - worth(a));
    const last = sharpest.findIndex(({ box }) => covers(box, this.#inView));
    for (const picture of [...(this.first?.beside ?? []), ...sharpest.slice(0, last + 1 || undefined).reverse()]) {
      const { bitmap, box } = picture;
      const isEnlarged = detailOf(picture) > 0.9 && this.camera.scale * devicePixelRatio > 1.5;
      context.imageSmoothingQuality = isEnlarged ? "high" : "low";
      context.drawImage(bitmap, ...this.camera.toScreen(box.slice(0, 2)), ...sizeOf(box).map((side) => side * this.camera.scale));
    }
  }

  /** Fetch what the camera now needs. */
  follow() {
    this.#repeat("picture", () => this.#lacksPicture(), () => this.#fetchPicture());
    this.#repeat("dots", () => this.#lacksDots(), () => this.#fetchDots());
  }

  /** One request of a kind at a time, for wherever the camera is by then. */
  async #repeat(kind, isNeeded, fetchIt) {
    if (this.#following.has(kind) || !isNeeded()) return;
    this.#following.add(kind);
    try {
      while (this.isInUse && isNeeded()) {
        await fetchIt();
        if (this.isInUse) this.onNews();
      }
    } catch (error) {
      if (this.isInUse) this.onError(error);
    }
    this.#following.delete(kind);
    if (this.isInUse) this.onIdle();
  }

  #lacksPicture() {
    const [box, detail] = [this.#inView, this.#detailNeeded];
    // One with far more detail than is needed would shimmer.
    const suits = (each) => detailOf(each) > ENOUGH * detail && detailOf(each) < 2.5 * detail;
    const serves = (each) => each.ready === 1 && (each.view === `${box}` || (covers(each.box, box) && suits(each)));
    const lacks = Math.min(...sizeOf(box)) > 0 && !this.#held.some(serves);
    if (!lacks) this.shareReady = 1;
    return lacks;
  }

  async #fetchPicture() {
    if (this.#pictures.at(-1)?.ready < 1 && this.#pictures.at(-1).view === `${this.#inView}`) {
      await new Promise((resolve) => setTimeout(resolve, ASK_AGAIN));
    }
    const box = this.#inView;
    const picture = await server.picture(this.scene.index, box, Math.max(...sizeOf(box)) * this.camera.scale * devicePixelRatio);
    const kept = this.#pictures.filter(({ ready }) => ready === 1);
    // The widest stays, so that a zoom out never shows empty ground.
    const [widest] = kept.toSorted((a, b) => sizeOf(b.box)[0] - sizeOf(a.box)[0]);
    this.#pictures = [...kept.filter((each, index) => each === widest || index > kept.length - MOST_PICTURES), { ...picture, view: `${box}` }];
    this.shareReady = picture.ready;
  }

  #lacksDots() {
    return this.#dotsBox !== `${this.#inView}` && !(this.first && covers(this.first.box, this.#inView));
  }

  async #fetchDots() {
    const box = this.#inView;
    this.dots = await server.centres(this.scene.index, box);
    this.#dotsBox = `${box}`;
  }
}
