// A mark's corners: four [x, y] in order round it. A point's are all alike.

export const add = ([x, y], [u, v], times = 1) => [x + times * u, y + times * v];
export const minus = (a, b) => add(a, b, -1);
export const dot = ([x, y], [u, v]) => x * u + y * v;
export const distance = (a, b) => Math.hypot(...minus(a, b));
export const centre = (corners) => corners.reduce((sum, corner) => add(sum, corner, 1 / 4), [0, 0]);
export const sides = ([a, b, c]) => [distance(a, b), distance(b, c)];
const across = ([x, y]) => [-y, x];
const unit = (vector) => (Math.hypot(...vector) ? add([0, 0], vector, 1 / Math.hypot(...vector)) : [1, 0]);

/** The rectangle that has these opposite corners, and a side in this direction. */
export function between(first, opposite, direction = [1, 0]) {
  const along = unit(direction);
  const length = dot(minus(opposite, first), along);
  return [first, add(first, along, length), opposite, add(opposite, along, -length)];
}

export function around(middle, [length, width], direction = [1, 0]) {
  const along = unit(direction);
  const half = add(add([0, 0], along, length / 2), across(along), width / 2);
  return between(minus(middle, half), add(middle, half), along);
}

export function turned(corners, degrees) {
  const [middle, angle] = [centre(corners), (degrees * Math.PI) / 180];
  return corners.map((corner) => {
    const offset = minus(corner, middle);
    return add(add(middle, offset, Math.cos(angle)), across(offset), Math.sin(angle));
  });
}

/** Whether a point is inside an odd number of these rings. */
export function contains(rings, [x, y]) {
  let inside = false;
  for (const ring of rings) {
    ring.forEach(([x1, y1], index) => {
      const [x2, y2] = ring.at(index - 1);
      if (y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1)) inside = !inside;
    });
  }
  return inside;
}

// A box is [left, top, right, bottom].

export function boxAround(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export const cornersOf = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
export const sizeOf = ([left, top, right, bottom]) => [right - left, bottom - top];
export const clipped = (box, size) => box.map((value, index) => Math.max(0, Math.min(value, size[index % 2])));
export const covers = (outer, inner) => outer.every((value, index) => (index < 2 ? value <= inner[index] : value >= inner[index]));

/** With a margin of this share of its size on every side. */
export function grown(box, share) {
  const size = sizeOf(box);
  return box.map((value, index) => value + (index < 2 ? -share : share) * size[index % 2]);
}
