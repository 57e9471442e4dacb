// A screen of plots in which the model saw nothing, and those that the user picks out to open.
import { tileOf } from "./backdrop.js";
import { $, element } from "./dom.js";
import { sizeOf } from "./shapes.js";

const GAP = 6; // screen pixels
const SIDE = 320; // of a tile's canvas, for a screen with two pixels to a CSS one

export class Screen {
  /** Resolves with the screen once every picture is there. `onChange` follows each pick. */
  static async load(described, onChange) {
    return new Screen(described, await Promise.all(described.plots.map(tileOf)), onChange);
  }

  constructor({ number, version, plots }, pictures, onChange) {
    Object.assign(this, { number, version, plots, pictures, onChange });
    this.picked = new Set(plots.filter((plot) => plot.is_opened || plot.has_marks).map((plot) => plot.number));
  }

  show() {
    $("screen").replaceChildren();
    this.plots.forEach((plot, index) => {
      const attributes = { "aria-pressed": this.picked.has(plot.number), "aria-label": `Open plot ${plot.number}`, title: plot.scene.source };
      const tile = element("button", $("screen"), attributes);
      drawTile(element("canvas", tile, { width: SIDE, height: SIDE }).getContext("2d"), plot, this.pictures[index]);
      // One with marks cannot be passed as empty, and one that was opened and checked is done.
      tile.disabled = plot.has_marks || (plot.is_opened && plot.is_checked);
      tile.onclick = ({ detail }) => {
        if (detail > 1) return; // the second half of a double click
        if (!this.picked.delete(plot.number)) this.picked.add(plot.number);
        tile.setAttribute("aria-pressed", this.picked.has(plot.number));
        this.onChange();
      };
    });
    arrange();
  }

  /** How many of the picked plots are still to check. */
  get toOpen() {
    return this.plots.filter((plot) => this.picked.has(plot.number) && !(plot.is_opened && plot.is_checked)).length;
  }
}

/** The picture as large as it fits, dim outside the plot. */
function drawTile(context, { outline }, { bitmap, box }) {
  const size = sizeOf(box);
  const scale = SIDE / Math.max(...size);
  context.translate(SIDE / 2, SIDE / 2);
  context.scale(scale, scale);
  context.translate(-size[0] / 2, -size[1] / 2);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, ...size);
  const rings = outline.map((ring) => `M${ring.map(([x, y]) => [x - box[0], y - box[1]]).join("L")}Z`);
  context.fillStyle = "#0007";
  context.fill(new Path2D(`M0,0H${size[0]}V${size[1]}H0Z${rings.join("")}`), "evenodd");
}

/** Choose the columns that make the tiles largest, with all of them in sight. */
function arrange() {
  const [count, { clientWidth, clientHeight }] = [$("screen").childElementCount, $("stage")];
  const sideWith = (columns) => Math.min((clientWidth - GAP) / columns, (clientHeight - GAP) / Math.ceil(count / columns)) - GAP;
  const [columns = 1] = Array.from({ length: count }, (_, index) => index + 1).sort((a, b) => sideWith(b) - sideWith(a));
  $("screen").style.setProperty("--tiles", `repeat(${columns}, ${Math.min(SIDE, Math.floor(sideWith(columns)))}px)`);
}

window.addEventListener("resize", arrange);
