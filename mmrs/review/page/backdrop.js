// What lies under the marks: one scene's pictures, and dots for the objects beyond the plot.
// What it holds is drawn at once wherever the camera goes, and is sharpened when more arrives.
import * as server from "./server.js";
import { clipped, covers, grown, sizeOf } from "./shapes.js";

const MOST_PICTURES = 8;
const MARGIN = 0.5; // of a plot's side, in which it arrives with its picture and its neighbours' marks
const TILE_MARGIN = 0.04; // on a screen, so that an object on the edge can be told
const [PLOT_PICTURE, TILE_PICTURE] = [2000, 320]; // px a side at most
const ASK_AGAIN = 400; // ms, for an overview that the server is still making

export const surroundings = ({ box, scene }) => clipped(grown(box, MARGIN), scene.size);

/** The same request for a plot that is ahead and for one that is shown, so the browser has it. */
export const pictureOf = (plot) => server.picture(plot.scene.index, surroundings(plot), PLOT_PICTURE);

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

  /** `onNews` is called when there is more to draw, and `onError` when there cannot be. */
  constructor(scene, camera, { onNews, onError }, first) {
    Object.assign(this, { scene, camera, onNews, onError, first, isInUse: true });
  }

  get isFollowing() {
    return this.#following.size > 0;
  }

  get #pictureOrder() {
    return [...(this.first ? [this.first] : []), ...this.#pictures];
  }

  get #inView() {
    return clipped(this.camera.box, this.scene.size);
  }

  draw(context) {
    context.imageSmoothingQuality = "high";
    for (const { bitmap, box } of this.#pictureOrder.sort((a, b) => detailOf(a) - detailOf(b))) {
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
    if (this.isInUse) this.onNews();
  }

  #lacksPicture() {
    const [box, detail] = [this.#inView, Math.min(1, this.camera.scale * devicePixelRatio)];
    const serves = (each) => each.ready === 1 && (each.view === `${box}` || (covers(each.box, box) && detailOf(each) > 0.85 * detail));
    const lacks = Math.min(...sizeOf(box)) > 0 && !this.#pictureOrder.some(serves);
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
