// Draws a plot, or a scene to choose a plot in. It decides nothing about the marks.
import { Backdrop } from "./backdrop.js";
import { Camera } from "./camera.js";
import { colourOf, keyOf } from "./classes.js";
import { $, element } from "./dom.js";
import * as server from "./server.js";
import { boxAround, centre, clipped, cornersOf, covers, grown, sizeOf } from "./shapes.js";

const FAR = 4; // times smaller than it first was, from where a plot is too small to edit
const [POINT, CROSS, LEAST_CELL, LEAST_LABELLED, SCALE_BAR] = [6, 6, 14, 24, 120]; // screen pixels

export class View {
  camera = new Camera();
  edits = null; // of the plot that is open
  map = null; // of the scene that is shown, once it has been needed
  areMarksHidden = false;
  #backdrop = null;
  #plotPicture = null;
  #mapRequest = null;
  #isWandering = false;
  #frame = 0;
  #home = null; // the box that the camera shows, until the user moves it

  /** `onChange` is called when the camera or what it shows has changed. */
  constructor({ onChange, onError }) {
    Object.assign(this, { onChange, onError });
    new ResizeObserver(() => this.#resize()).observe($("stage"));
  }

  get scene() {
    return this.#backdrop?.scene;
  }

  get shareReady() {
    return this.#backdrop?.shareReady ?? 1;
  }

  get isLoading() {
    return Boolean(this.#backdrop?.isFollowing || (this.isExploring && !this.map));
  }

  /** While exploring, a drag pans and a click chooses a plot. */
  get isExploring() {
    return Boolean(this.edits) && (this.#isWandering || this.camera.scale < this.camera.scaleFor(this.#plotBox) / FAR);
  }

  /** The plot, with the whole of each object that it holds. */
  get #plotBox() {
    const { box, marks } = this.edits.plot;
    const corners = marks.filter(({ state }) => state !== "outside").flatMap((mark) => mark.corners);
    const held = grown(boxAround([...cornersOf(box), ...corners]), 0.02);
    return boxAround([...cornersOf(grown(box, 0.1)), ...cornersOf(held)]);
  }

  /** With no edits it shows nothing. The marks must never lie on another plot's picture. */
  open(edits, picture) {
    [this.edits, this.#plotPicture] = [edits, picture];
    this.#setScene(null);
    if (edits) this.showPlot();
  }

  showPlot() {
    const { scene } = this.edits.plot;
    if (this.scene?.index !== scene.index) this.#setScene(scene);
    this.#isWandering = false;
    this.#goHome(this.#plotBox);
  }

  showWhole(scene = this.scene) {
    if (this.scene.index !== scene.index) this.#setScene(scene);
    this.#isWandering = true;
    this.#goHome(grown([0, 0, ...scene.size], 0.02));
  }

  zoom(factor, point) {
    this.camera.zoom(factor, point);
    this.#moved(null);
  }

  pan(step) {
    this.camera.pan(step);
    this.#moved(null);
  }

  hideMarks(areHidden) {
    this.areMarksHidden = areHidden;
    $("view").classList.toggle("marks-hidden", areHidden);
    if (this.edits) this.#draw();
  }

  /** The scene's grid and searched ground, which are fetched once for each plot. */
  fetchMap() {
    const backdrop = this.#backdrop;
    this.#mapRequest ??= server.sceneMap(this.scene.index).then(
      (map) => {
        if (backdrop !== this.#backdrop) return null;
        this.map = map;
        this.#draw();
        return map;
      },
      (error) => {
        this.#mapRequest = null;
        this.onError(error);
      },
    );
    return this.#mapRequest;
  }

  #setScene(scene) {
    if (this.#backdrop) this.#backdrop.isInUse = false;
    const first = scene?.index === this.edits?.plot.scene.index ? this.#plotPicture : null;
    const listeners = { onNews: () => this.#drawNews(), onIdle: this.onChange, onError: this.onError };
    this.#backdrop = scene && new Backdrop(scene, this.camera, listeners, first);
    this.map = this.#mapRequest = null;
  }

  #goHome(box) {
    this.camera.size = [$("stage").clientWidth, $("stage").clientHeight];
    this.camera.fit(box, this.scene.size);
    this.#moved(box);
  }

  #resize() {
    if (!this.edits) return;
    this.camera.size = [$("stage").clientWidth, $("stage").clientHeight];
    if (this.#home) this.camera.fit(this.#home, this.scene.size);
    this.#moved(this.#home);
    this.#drawPicture(); // this frame's callbacks have already run
  }

  #moved(home) {
    this.#home = home;
    // Without the plot's own picture, each further request would only fail as that one did.
    if (this.#plotPicture || !this.#showsPlot) this.#backdrop.follow();
    if (this.isExploring) this.fetchMap();
    this.#draw();
  }

  get #showsPlot() {
    return this.scene.index === this.edits.plot.scene.index;
  }

  #drawNews() {
    this.#drawSoon();
    this.onChange();
  }

  /** Once in a frame, and before it is painted, so the picture never lags behind the marks. */
  #drawSoon() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.edits && this.#drawPicture());
  }

  #draw() {
    this.#drawSoon();
    this.#drawGround();
    this.drawMarks();
    this.#drawScale();
    this.onChange();
  }

  #drawPicture() {
    const [canvas, { camera }] = [$("picture"), this];
    const [width, height] = camera.size.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d", { alpha: false });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = "#101215";
    context.fillRect(0, 0, ...camera.size);
    this.#backdrop.draw(context);
    if (this.areMarksHidden) return;
    const marked = this.#showsPlot && this.edits.plot.surroundings;
    const dots = this.#backdrop.dots.filter((dot) => !(marked && covers(marked, [...dot, ...dot]))).map(camera.toScreen);
    const side = dots.length > 2000 ? 1.5 : 4;
    for (const [colour, reach] of [["#000a", side / 2 + 0.75], [colourOf(0), side / 2]].slice(side < 2 ? 1 : 0)) {
      context.fillStyle = colour;
      for (const [x, y] of dots) context.fillRect(x - reach, y - reach, 2 * reach, 2 * reach);
    }
  }

  #path(rings) {
    return rings.map((ring) => `M${ring.map(this.camera.toScreen).join("L")}Z`).join("");
  }

  #drawGround() {
    const [group, { map, camera }, { plot }] = [$("ground"), this, this.edits];
    const draw = (kind, d) => element("path", group, { class: kind, d });
    const everything = this.#path([cornersOf(grown(camera.box, 0.01))]);
    group.replaceChildren();
    if (!this.isExploring) {
      draw("shade", everything + this.#path(plot.outline));
      draw("outline", this.#path(plot.outline));
      return;
    }
    if (map) {
      draw("shade", everything + this.#path(map.searched));
      const [xs, ys] = map.edges;
      const [left, top, right, bottom] = clipped(camera.box, map.size);
      const columns = xs.filter((x) => left <= x && x <= right).map((x) => [[x, top], [x, bottom]]);
      const lines = [...columns, ...ys.filter((y) => top <= y && y <= bottom).map((y) => [[left, y], [right, y]])];
      if (xs[1] * camera.scale >= LEAST_CELL) draw("grid", this.#path(lines));
      draw("checked", this.#path(map.checked));
    }
    if (this.#showsPlot) draw("here", this.#path([cornersOf(this.#visible(plot.box))]));
  }

  /** A cell's box, enlarged if it would be too small to see. */
  #visible(box) {
    return grown(box, Math.max(0, (LEAST_CELL / 2 / (sizeOf(box)[0] * this.camera.scale) - 1) / 2));
  }

  /** `except` is a mark that is being dragged. */
  drawMarks(except) {
    $("marks").replaceChildren();
    if (!this.#showsPlot || sizeOf(this.edits.plot.box)[0] * this.camera.scale < 2 * LEAST_CELL) return;
    for (const mark of this.edits.marks) if (mark !== except) this.#drawMark($("marks"), mark, mark.state);
  }

  /** What the pointer would change: a `lit` mark, its `handle`, a `ghost` of a new one, a `cell`. */
  drawPointed({ lit, handle, ghost, cell } = {}) {
    const group = $("pointed");
    group.replaceChildren();
    if (lit) this.#drawMark(group, lit, "lit");
    if (ghost) this.#drawMark(group, ghost, "ghost");
    if (cell) this.#outline(element("g", group, { class: "lit" }), "path", { d: this.#path([cornersOf(this.#visible(cell))]) });
    if (handle) {
      const [cx, cy] = this.camera.toScreen(handle);
      element("circle", group, { class: "handle", cx, cy, r: 4 });
    }
  }

  #outline(group, tag, attributes) {
    for (const kind of ["halo", "line"]) element(tag, group, { ...attributes, class: kind });
  }

  #drawMark(parent, mark, look) {
    const { classes, geometry } = this.edits.layer;
    const [index, corners] = [classes.indexOf(mark.name), mark.corners.map(this.camera.toScreen)];
    const [group, [x, y]] = [element("g", parent, { class: look }), centre(corners)];
    group.style.setProperty("--colour", colourOf(index));
    if (geometry === "points") this.#outline(group, "circle", { cx: x, cy: y, r: POINT });
    else this.#outline(group, "polygon", { points: corners.join(" ") });
    const box = boxAround(corners);
    if (look === "rejected") {
      this.#outline(group, "path", { d: `M${x - CROSS},${y - CROSS}l${2 * CROSS},${2 * CROSS}m0,${-2 * CROSS}l${-2 * CROSS},${2 * CROSS}` });
    } else if (look === "kept" && (classes.length > 1 || index < 0) && (geometry === "points" || sizeOf(box)[0] >= LEAST_LABELLED)) {
      const [left, top] = geometry === "points" ? [x + POINT, y - POINT] : corners.toSorted((a, b) => a[0] + a[1] - b[0] - b[1])[0];
      element("text", group, { x: left + 2, y: top + (geometry === "points" ? 0 : 11) }, keyOf(index) ?? mark.name);
    }
  }

  #drawScale() {
    const [group, { camera }, { metres }] = [$("scale"), this, this.scene];
    const longest = (SCALE_BAR / camera.scale) * (metres ?? 1);
    const power = 10 ** Math.floor(Math.log10(longest));
    const length = power * [5, 2, 1].find((times) => times * power <= longest * 1.001);
    const [x, y] = [14, camera.size[1] - 12];
    group.replaceChildren();
    this.#outline(group, "path", { d: `M${x},${y - 5}v5h${(SCALE_BAR * length) / longest}v-5` });
    const [amount, unit] = !metres ? [length, "px"] : length >= 1000 ? [length / 1000, "km"] : [length, "m"];
    element("text", group, { x: x + 5, y: y - 6 }, `${amount.toLocaleString("en")} ${unit}`);
  }
}
