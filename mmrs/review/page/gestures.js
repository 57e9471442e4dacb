// From the mouse, a finger and the keys that act on a mark, to edits and moves of the camera.
import { $, counted } from "./dom.js";
import { add, centre, contains, distance, minus, sides, turned } from "./shapes.js";
import { cellAt, clickAt, dragged, gripAt, markAt } from "./targets.js";

const SLIP = 8; // screen pixels that a hand may move in a click
const THINNEST = 4; // screen pixels across a box that was meant
const TURN = 5; // degrees
const REFUSALS = {
  outside: "That is outside the plot. Only objects centred in the bright square count.",
  neighbour: "That mark is centred in another plot. To add an object under it, hold Shift.",
  leaving: "That would move its centre outside the plot. If it belongs there, click to reject it.",
  thin: "That box is too thin. Drag from one corner of the object to the opposite one.",
};

export class Gestures {
  #point = null; // where the pointer is
  #fingers = new Map();
  #press = null;
  #isAdding = false;
  #isSpaceDown = false;
  // Where the pointer lay after the last gesture, and the key of the mark that this made or moved.
  // Until the hand leaves both, it has not pointed at anything, and a class's key changes no mark.
  #rest = null;

  /** `page` gives canEdit(), chosenClass(), choosePlot(cell), refuse(text, place) and hint(text). */
  constructor(view, page) {
    Object.assign(this, { view, page });
    const listen = (kind, act) => $("view").addEventListener(kind, act, { passive: false });
    listen("pointerdown", (event) => this.#down(event));
    // Only mouse events count the clicks, by the system's own idea of a double click.
    listen("mousedown", (event) => {
      if (this.#press) this.#press.isRepeat = event.detail > 1;
      if (event.button === 1) event.preventDefault(); // which would begin to scroll
    });
    listen("pointermove", (event) => this.#move(event));
    listen("pointerup", (event) => this.#up(event));
    listen("pointercancel", (event) => this.#fingers.delete(event.pointerId) && this.cancel());
    listen("pointerleave", () => this.#pointAt(null));
    listen("wheel", (event) => this.#wheel(event));
    listen("contextmenu", (event) => event.preventDefault());
    window.addEventListener("blur", () => this.hold({ isAdding: false, isSpaceDown: false }));
  }

  get isPressed() {
    return Boolean(this.#press);
  }

  get #edits() {
    return this.view.edits;
  }

  get #pixel() {
    return 1 / this.view.camera.scale;
  }

  get #place() {
    return this.#point && this.view.camera.toPlace(this.#point);
  }

  hold({ isAdding = this.#isAdding, isSpaceDown = this.#isSpaceDown }) {
    [this.#isAdding, this.#isSpaceDown] = [isAdding, isSpaceDown];
    this.showPointed();
  }

  /** Drop a drag that has begun. A new plot also starts so, with the pointer at rest. */
  cancel() {
    this.#press = null;
    this.#rest = this.#point && { point: this.#point };
    if (this.#edits) this.view.drawMarks();
    this.showPointed();
  }

  #pointOf(event) {
    const { left, top } = $("view").getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #pointAt(point) {
    this.#point = point;
    const mark = this.#restingMark;
    const isOnIt = point && mark && (contains([mark.corners], this.#place) || distance(centre(mark.corners), this.#place) < 2 * SLIP * this.#pixel);
    if (this.#rest && !isOnIt && !(point && distance(point, this.#rest.point) < SLIP)) this.#rest = null;
    this.showPointed();
  }

  get #restingMark() {
    return this.#edits?.marks.find(({ key }) => key === this.#rest?.key);
  }

  #down(event) {
    if (!this.#edits) return;
    const point = this.#pointOf(event);
    $("view").setPointerCapture(event.pointerId);
    this.#fingers.set(event.pointerId, point);
    if (this.#fingers.size > 1) return this.cancel();
    this.#isAdding = event.shiftKey;
    this.#point = point;
    const [start, name, { isExploring, areMarksHidden }] = [this.#place, this.page.chosenClass(), this.view];
    const press = { point, start, name, hasMoved: false };
    if (event.button || this.#isSpaceDown) this.#press = { ...press, pans: true };
    else if (isExploring) this.#press = { ...press, pans: true, chooses: true };
    else if (areMarksHidden) this.#press = { ...press, pans: true, reveals: true };
    else if (this.page.canEdit()) {
      const click = clickAt(this.#edits, start, this.#pixel, name, this.#isAdding);
      this.#press = { ...press, click, grip: gripAt(this.#edits, start, this.#pixel, this.#isAdding) };
    }
  }

  #move(event) {
    const [point, last, press] = [this.#pointOf(event), this.#fingers.get(event.pointerId), this.#press];
    if (last) this.#fingers.set(event.pointerId, point);
    if (last && this.#fingers.size === 2) return this.#pinch(last, point, event.pointerId);
    this.#isAdding = event.shiftKey;
    if (press && (press.hasMoved || distance(point, press.point) >= SLIP)) {
      if (press.pans) this.view.pan(minus(point, press.hasMoved ? last : press.point));
      press.hasMoved = true;
    }
    this.#pointAt(point);
  }

  #pinch(last, point, id) {
    const [, other] = [...this.#fingers].find(([finger]) => finger !== id);
    this.view.pan(add([0, 0], minus(point, last), 1 / 2));
    this.view.zoom(Math.max(1, distance(point, other)) / Math.max(1, distance(last, other)), add(other, minus(point, other), 1 / 2));
  }

  #wheel(event) {
    event.preventDefault();
    if (!this.#edits || this.#press) return;
    const pixels = event.deltaY * (event.deltaMode ? 33 : 1);
    // A pinch on a touchpad arrives as small turns of the wheel, with Ctrl.
    const doublings = Math.max(-1, Math.min(1, -pixels / (event.ctrlKey ? 60 : 240)));
    this.view.zoom(2 ** doublings, this.#pointOf(event));
  }

  #up(event) {
    const press = this.#press;
    this.#fingers.delete(event.pointerId);
    if (!press) return;
    [this.#press, this.#point] = [null, this.#pointOf(event)];
    let key;
    if (!press.pans) key = this.#finishEdit(press);
    else if (!press.hasMoved && !press.isRepeat) this.#clickFromAfar(press);
    this.#rest = { point: this.#point, key };
    this.view.drawMarks();
    this.showPointed();
  }

  #clickFromAfar({ reveals, chooses, start }) {
    if (reveals) this.view.hideMarks(false);
    if (chooses) this.page.choosePlot(start);
  }

  /** Returns the key of the mark that it added or changed. */
  #finishEdit(press) {
    const { grip, start, name } = press;
    const length = distance(this.#point, press.point);
    // A hand that went away and came back has thought better of it.
    if (press.hasMoved && length < 1) return undefined;
    if (!press.hasMoved) return this.#click(press);
    const corners = dragged(this.#edits, grip, start, this.#place, name);
    const isSized = this.#edits.layer.geometry !== "points" && (!grip.mark || grip.corner !== undefined);
    const [isThin, isShort] = [Math.min(...sides(corners)) < THINNEST * this.#pixel, Math.min(...sides(corners)) < SLIP * this.#pixel];
    if (isSized && !grip.mark && isShort && length < 2 * SLIP) return this.#click(press);
    if (!this.#edits.holds(corners)) this.page.refuse(grip.mark ? REFUSALS.leaving : REFUSALS.outside, grip.mark ? undefined : centre(corners));
    else if (isSized && isThin) this.page.refuse(REFUSALS.thin);
    else if (!grip.mark) return this.#edits.add(name, corners);
    else this.#edits.update(grip.mark, { corners });
    return grip.mark?.key;
  }

  #click({ click, start, name, isRepeat }) {
    // The second half of a double click would undo the first.
    if (isRepeat) return this.#rest?.key;
    if (click.corners) return this.#edits.add(name, click.corners);
    if (click.mark) this.#edits.toggle(click.mark);
    else this.page.refuse(REFUSALS[click.refusal], click.refusal === "outside" ? start : undefined);
    return click.mark?.key;
  }

  get #canChange() {
    return Boolean(this.#edits) && this.page.canEdit() && !this.view.isExploring && !this.view.areMarksHidden;
  }

  /** The kept mark that a key would change. */
  #keyedMark(isAtRestToo) {
    if (!this.#canChange || !this.#point || this.#press || (this.#rest && !isAtRestToo)) return undefined;
    const mark = this.#restingMark ?? markAt(this.#edits, this.#place, this.#pixel);
    return mark?.state === "kept" ? mark : undefined;
  }

  giveClass(name) {
    const mark = this.#keyedMark(false);
    if (mark && mark.name !== name) this.#edits.update(mark, { name });
    this.showPointed();
  }

  /** By one step, clockwise for 1 and anticlockwise for -1. */
  turn(direction) {
    const mark = this.#edits?.layer.geometry === "rotated" && this.#keyedMark(true);
    if (!mark) return;
    // It may turn out from under the pointer, and is still the one that is meant.
    this.#rest = { point: this.#point, key: mark.key };
    this.#edits.update(mark, { corners: turned(mark.corners, direction * TURN) });
  }

  /** Light whatever the pointer would change, and say how. */
  showPointed() {
    const { cursor = "", hint = "", ...pointed } = this.#pointed();
    this.view.drawPointed(pointed);
    $("view").style.cursor = cursor;
    this.page.hint(hint);
  }

  #pointed() {
    const [place, press, { view }] = [this.#place, this.#press, this];
    if (!this.#edits) return {};
    if (press?.pans && press.hasMoved) return { cursor: "grabbing" };
    if (this.#isSpaceDown) return { cursor: "grab" };
    if (view.isExploring) {
      const cell = place && view.map ? cellAt(view.map, place)?.box : undefined;
      return { cell, cursor: "pointer", hint: "Drag to pan, turn the wheel to zoom, and click to open a plot. Green ground is checked." };
    }
    if (view.areMarksHidden) return { cursor: "grab", hint: "The marks are hidden. Click or press H to show them." };
    const kept = this.#edits.marks.filter(({ state }) => state === "kept");
    if (!place || !this.page.canEdit()) return { hint: `${counted(kept.length, "object")} marked in this plot.` };
    if (press?.hasMoved && press.grip) {
      view.drawMarks(press.grip.mark);
      const mark = { name: press.name, ...press.grip.mark, corners: dragged(this.#edits, press.grip, press.start, place, press.name) };
      return this.#edits.holds(mark.corners) ? { lit: mark } : { ghost: mark, cursor: "not-allowed", hint: "Its centre is outside the plot." };
    }
    return this.#beforeClick(place, press);
  }

  #beforeClick(place, press) {
    const name = this.page.chosenClass();
    const { mark, corners, refusal } = press?.click ?? clickAt(this.#edits, place, this.#pixel, name, this.#isAdding);
    const grip = press?.grip ?? gripAt(this.#edits, place, this.#pixel, this.#isAdding);
    const handle = grip.mark?.corners[grip.corner];
    const cursor = handle ? "move" : mark ? "pointer" : "";
    const resizing = handle ? " Drag to move the corner." : "";
    if (refusal) return { handle, cursor, hint: (refusal === "outside" ? "Outside the plot." : "A mark of another plot.") + resizing };
    if (corners) return { handle, cursor, ghost: handle ? undefined : { name, corners }, hint: `Click to add: ${name}.${resizing}` };
    const action = mark.score === null ? "remove" : mark.state === "kept" ? "reject" : "take back";
    const score = mark.score === null ? "" : `, score ${mark.score.toFixed(2)}`;
    return { lit: mark, handle, cursor, hint: `Click to ${action}: ${mark.name}${score}.${resizing}` };
  }
}
