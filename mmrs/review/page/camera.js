// Which part of a scene is on the screen. Places are in the page's units, which are square on the
// ground, and points are in CSS pixels from the view's corner.
import { add, centre, cornersOf, minus, sizeOf } from "./shapes.js";

const LARGEST_SCALE = 40;

export class Camera {
  middle = [0, 0];
  scale = 1; // CSS pixels in a unit
  size = [1, 1];
  #extent = [1, 1];
  #leastScale = 0;

  toScreen = (place) => add(add([0, 0], this.size, 1 / 2), minus(place, this.middle), this.scale);
  toPlace = (point) => add(this.middle, add(point, this.size, -1 / 2), 1 / this.scale);

  get box() {
    return [...this.toPlace([0, 0]), ...this.toPlace(this.size)];
  }

  scaleFor(box) {
    return Math.min(...sizeOf(box).map((side, axis) => this.size[axis] / side));
  }

  /** Show a box of a scene whose size is `extent`. */
  fit(box, extent) {
    [this.middle, this.scale, this.#extent] = [centre(cornersOf(box)), this.scaleFor(box), extent];
    this.#leastScale = Math.min(this.scale, 0.9 * this.scaleFor([0, 0, ...extent]));
  }

  /** The place under `point` stays there. */
  zoom(factor, point = add([0, 0], this.size, 1 / 2)) {
    const place = this.toPlace(point);
    this.scale = Math.max(this.#leastScale, Math.min(this.scale * factor, Math.max(LARGEST_SCALE, this.scale)));
    this.pan(minus(point, this.toScreen(place)));
  }

  /** Move the picture by so many CSS pixels, but never out of sight. */
  pan(step) {
    this.middle = add(this.middle, step, -1 / this.scale).map((value, axis) => Math.max(0, Math.min(value, this.#extent[axis])));
  }
}
