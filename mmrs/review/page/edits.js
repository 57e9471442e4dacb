// One plot's marks, and the history of the changes to them. Nothing here touches the page.
//
// A mark is never changed, but replaced by one with the same `key`. Its `state` is "kept",
// "rejected", or "outside" for one of a neighbouring plot, which cannot be edited from here.
import { centre, contains, sides } from "./shapes.js";

const ELONGATION = 2; // of a rotated box, until its class has one to go by

export class Edits {
  #past = [];
  #future = [];
  #ids = new Map(); // each key's row in the layer, which outlasts Undo
  #keys = 0;

  /** `onChange` is called after each change. */
  constructor(plot, layer, onChange) {
    Object.assign(this, { plot, layer, onChange, changes: 0, savedChanges: 0 });
    this.marks = this.#keyed(plot.marks);
  }

  #keyed(marks) {
    return marks.map(({ id, ...mark }) => {
      this.#ids.set(++this.#keys, id);
      return { ...mark, key: this.#keys };
    });
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  get unsaved() {
    return this.changes - this.savedChanges;
  }

  /** The marks as the server describes them. */
  withIds(marks = this.marks) {
    return marks.map(({ key, ...mark }) => ({ ...mark, id: this.#ids.get(key) ?? null }));
  }

  /** Take note of a save of these marks, which held so many changes. */
  wereSaved(marks, changes, { version, ids }) {
    marks.forEach((mark, index) => this.#ids.set(mark.key, ids[index]));
    [this.plot.version, this.savedChanges] = [version, changes];
  }

  holds(corners) {
    return contains(this.plot.outline, centre(corners));
  }

  #become(marks, history) {
    history.push(this.marks);
    this.marks = marks;
    this.changes += 1;
    this.onChange(this);
  }

  #change(marks) {
    this.#future = [];
    this.#become(marks, this.#past);
  }

  undo() {
    if (this.canUndo) this.#become(this.#past.pop(), this.#future);
  }

  redo() {
    if (this.canRedo) this.#become(this.#future.pop(), this.#past);
  }

  /** Returns the new mark's key. */
  add(name, corners) {
    const key = ++this.#keys;
    this.#change([...this.marks, { key, name, corners, score: null, state: "kept" }]);
    return key;
  }

  update({ key }, changes) {
    this.#change(this.marks.map((mark) => (mark.key === key ? { ...mark, ...changes } : mark)));
  }

  /** A detection is rejected or taken back, and a mark that a person drew is removed. */
  toggle(mark) {
    if (mark.score === null) this.#change(this.marks.filter(({ key }) => key !== mark.key));
    else this.update(mark, { state: mark.state === "kept" ? "rejected" : "kept" });
  }

  replaceAll(marks) {
    this.#change(this.#keyed(marks));
  }

  /** The long and short sides of a class's middling object, here and elsewhere in the layer. */
  usualSides(name) {
    const here = this.marks.filter((mark) => mark.name === name && mark.state !== "rejected");
    const samples = [...here.map((mark) => sides(mark.corners)), ...this.plot.sizes[this.layer.classes.indexOf(name)]]
      .filter(([a, b]) => a * b > 0)
      .sort((a, b) => a[0] * a[1] - b[0] * b[1]);
    const typical = this.plot.scene.object;
    const middling = samples[samples.length >> 1] ?? [typical * ELONGATION ** 0.5, typical / ELONGATION ** 0.5];
    return [Math.max(...middling), Math.min(...middling)];
  }
}
