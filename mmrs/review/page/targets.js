// What a click or a drag would do at a place. The same answer lights a mark, and then changes it.
// `pixel` is a screen pixel's size in the page's units.
import { add, around, between, centre, contains, distance, minus, sides } from "./shapes.js";

const NEAR_CENTRE = 10; // screen pixels, within which a small mark or a point is hit
const NEAR_CORNER = 7;

/** Of the marks under a place, the one whose centre is nearest. Corners play no part. */
export function markAt(edits, place, pixel) {
  const gap = (mark) => distance(centre(mark.corners), place);
  const under = edits.marks.filter((mark) => gap(mark) < NEAR_CENTRE * pixel || contains([mark.corners], place));
  return under.sort((a, b) => gap(a) - gap(b))[0];
}

/** A mark to toggle, the corners of one to add, or else why a click would do nothing. */
export function clickAt(edits, place, pixel, name, isAdding) {
  const mark = isAdding ? undefined : markAt(edits, place, pixel);
  if (mark && mark.state !== "outside") return { mark };
  if (!contains(edits.plot.outline, place)) return { refusal: "outside" };
  return mark ? { refusal: "neighbour" } : { corners: usualCorners(edits, place, name) };
}

function usualCorners(edits, place, name) {
  if (edits.layer.geometry === "points") return around(place, [0, 0]);
  const [length, width] = edits.usualSides(name);
  if (edits.layer.geometry === "upright") return around(place, Array(2).fill(Math.sqrt(length * width)));
  // Parked and moored objects lie as their neighbours do.
  const gap = (mark) => distance(centre(mark.corners), place);
  const [nearest] = edits.marks.filter((mark) => mark.name === name && mark.state !== "rejected").sort((a, b) => gap(a) - gap(b));
  if (!nearest) return around(place, [length, width]);
  const [a, b, c] = nearest.corners;
  return around(place, [length, width], distance(a, b) > distance(b, c) ? minus(b, a) : minus(c, b));
}

/** What a drag from here would hold: a mark, a mark and its corner, or nothing, to draw a new one. */
export function gripAt(edits, place, pixel, isAdding) {
  if (isAdding) return {};
  const under = markAt(edits, place, pixel);
  let grip = under?.state === "kept" ? { mark: under } : {};
  let least = under ? distance(centre(under.corners), place) : Infinity;
  if (edits.layer.geometry === "points") return grip;
  for (const mark of edits.marks.filter(({ state }) => state === "kept")) {
    const reach = Math.min(NEAR_CORNER * pixel, Math.min(...sides(mark.corners)) / 3);
    mark.corners.forEach((each, corner) => {
      const gap = distance(each, place);
      if (gap < Math.min(reach, least)) [grip, least] = [{ mark, corner }, gap];
    });
  }
  return grip;
}

/** The corners that a drag gives the mark that it holds, or a new one. */
export function dragged(edits, { mark, corner }, start, end, name) {
  const step = minus(end, start);
  if (corner !== undefined) {
    const [first, second] = mark.corners;
    return between(mark.corners[(corner + 2) % 4], add(mark.corners[corner], step), minus(second, first));
  }
  if (mark) return mark.corners.map((each) => add(each, step));
  if (edits.layer.geometry === "points") return around(end, [0, 0]);
  if (edits.layer.geometry === "upright") return between(start, end);
  const [length, width] = edits.usualSides(name);
  return around(add(start, step, 1 / 2), [1, width / length].map((share) => share * Math.hypot(...step)), step);
}

/** The cell of a scene's grid at a place, with its box, if that ground was searched. */
export function cellAt(map, place) {
  if (!contains(map.searched, place)) return undefined;
  const [xs, ys] = map.edges;
  const [column, row] = map.edges.map((edges, axis) => Math.max(0, edges.slice(0, -1).findLastIndex((edge) => edge <= place[axis])));
  return { cell: map.first_cell + row * (xs.length - 1) + column, box: [xs[column], ys[row], xs[column + 1], ys[row + 1]] };
}
