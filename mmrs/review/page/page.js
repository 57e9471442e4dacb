// Names from the layer are only ever set as text.
import { add, around, between, centre, contains, distance, minus, sides, turned } from "./shapes.js";

// Okabe and Ito's, which colour-blind eyes tell apart. A mark also shows its class's key.
const COLOURS = ["#f0e442", "#56b4e9", "#e69f00", "#cc79a7", "#19c998", "#ff7a3d"];
const KEYS = "1234567890abcdfgijklmnoprstuvwxy";
const OBJECT = 100; // a typical object's side, in the plot's units
const [REACH, DRAG, TURN] = [7, 4, 5]; // screen pixels, and degrees

const $ = (id) => document.getElementById(id);
let job, plot, chosen, pointer, drag, lastSides;
let history = [];
let work = Promise.resolve(); // saves and moves, one at a time
let [pending, isMoving, isUnsaved] = [0, false, false];

function element(tag, parent, attributes = {}, text = "") {
  const made = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent.appendChild(made);
}

function say(text) {
  $("message").textContent = text;
  $("message").hidden = !text;
}

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post).catch(() => {
    throw new Error("The server has stopped. Run mmrs review again: all that was saved is kept.");
  });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { isStale: response.status === 409 });
  return answer;
}

function queue(step) {
  pending += 1;
  $("saving").textContent = "Saving";
  work = work.then(step).catch(async (error) => {
    if (error.isStale) await show(plot.number).catch(() => {});
    say(error.message);
  });
  work = work.then(() => {
    if (--pending) return;
    isMoving = false;
    $("saving").textContent = isUnsaved ? "Not saved" : `Every change is saved in ${job?.layer}`;
  });
}

async function save(own, checked) {
  if (own !== plot) throw new Error($("message").textContent); // it was shown afresh meanwhile
  isUnsaved = true;
  const objects = own.objects.filter((mark) => !mark.rejected);
  own.version = (await ask(`plots/${own.number}`, { version: own.version, objects, checked })).version;
  [own.checked, isUnsaved] = [checked, false];
  say("");
}

function changed() {
  const own = plot;
  draw();
  queue(() => save(own, own.checked).then(() => own.checked && estimate()));
}

async function show(number) {
  const answer = await ask(`plots/${number}`);
  if (answer.plot) {
    // The marks must never lie on the last plot's picture.
    const picture = Object.assign(new Image(), { src: `pictures/${answer.plot.number}` });
    await picture.decode().catch(() => ask(picture.src));
  }
  const isFirst = !job;
  [job, plot, history, drag, isUnsaved] = [answer, answer.plot, [], null, false];
  if (isFirst) introduce();
  $("title").textContent = plot ? `Plot ${plot.number}${plot.checked ? " (checked)" : ""}` : "Finished";
  $("source").textContent = plot?.source ?? "";
  $("view").toggleAttribute("hidden", !plot);
  [$("done").hidden, $("next").disabled, $("back").disabled, $("undo").disabled] = [!!plot, !plot, !job.earlier, true];
  hide(false);
  if (plot) {
    const [width, height] = plot.size;
    const outline = plot.outline.map((ring) => `M${ring.join("L")}Z`).join("");
    $("view").setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const id of ["picture", "extent"]) for (const pair of Object.entries({ width, height })) $(id).setAttribute(...pair);
    $("picture").setAttribute("href", `pictures/${plot.number}`);
    $("outline").setAttribute("d", outline);
    $("shade").setAttribute("d", `M0,0H${width}V${height}H0Z${outline}`);
    draw();
  }
  for (const next of job.ahead) new Image().src = `pictures/${next}`;
  estimate();
}

function introduce() {
  job.classes.forEach((name, index) => {
    const label = element("label", $("classes"));
    label.style.setProperty("--colour", COLOURS[index % COLOURS.length]);
    element("input", label, { type: "radio", name: "class" }).onchange = () => (chosen = name);
    if (KEYS[index]) element("kbd", label, {}, KEYS[index].toUpperCase());
    label.append(` ${name}`);
  });
  choose(0);
  $("classes").hidden = job.classes.length === 1;
  for (const each of document.querySelectorAll(".rotated")) each.hidden = job.geometry !== "rotated";
  if (job.geometry === "rotated") $("dragging").textContent = "Draw along an object, or move a box or its corner";
  if (job.geometry === "points") $("dragging").textContent = "Move a point";
}

function choose(index) {
  chosen = job.classes[index];
  $("classes").querySelectorAll("input")[index].checked = true;
}

let estimates = 0;
async function estimate() {
  const [turn, wanted] = [++estimates, $("precision").value || 10];
  const answer = await ask(`estimate?precision=${wanted / 100}`).catch(() => null);
  if (!answer || turn !== estimates) return;
  $("progress").textContent = `${answer.checked} plot${answer.checked === 1 ? "" : "s"} checked`;
  $("estimate").replaceChildren();
  for (const row of answer.rows) {
    const line = element("p", $("estimate"));
    element("b", line, {}, row.title);
    line.append(`: ${row.text}. `);
    const more = row.more_plots ? `About ${row.more_plots} more plots for ±${wanted}%.` : `✓ Within ±${wanted}%.`;
    if (row.more_plots !== null) element("span", line, { class: "more" }, more);
  }
  for (const remark of answer.remarks) element("p", $("estimate"), { class: "more" }, remark);
  if (!job.model) element("p", $("estimate"), {}, "After about twenty plots, train a model on this layer with mmrs train --data.");
}

const screenPixel = () => 1 / $("view").getScreenCTM().a;

function draw() {
  if (!plot) return;
  const pixel = screenPixel();
  $("objects").replaceChildren();
  $("undo").disabled = !history.length;
  for (const mark of plot.objects) {
    const [index, [x, y]] = [job.classes.indexOf(mark.name), centre(mark.corners)];
    const state = mark.rejected ? "rejected" : mark.inside ? "kept" : "outside";
    const group = element("g", $("objects"), { class: state });
    group.style.setProperty("--colour", COLOURS[index % COLOURS.length] ?? "#fff");
    const isPoint = job.geometry === "points";
    const shape = isPoint ? { cx: x, cy: y, r: 6 * pixel } : { points: mark.corners.join(" ") };
    for (const kind of ["halo", "line"]) element(isPoint ? "circle" : "polygon", group, { ...shape, class: kind });
    const arm = 7 * pixel;
    const cross = `M${x - arm},${y - arm}l${2 * arm},${2 * arm}m0,${-2 * arm}l${-2 * arm},${2 * arm}`;
    if (mark.rejected) for (const kind of ["halo cross", "cross"]) element("path", group, { d: cross, class: kind });
    else if (job.classes.length > 1) {
      const [left, top] = [0, 1].map((axis) => Math.min(...mark.corners.map((corner) => corner[axis])));
      const place = { x: left + (isPoint ? 7 * pixel : 0), y: top - 3 * pixel, "font-size": 12 * pixel };
      element("text", group, place, KEYS[index]?.toUpperCase() ?? mark.name);
    }
  }
}

function hide(isHidden) {
  $("objects").classList.toggle("hidden", isHidden);
  $("hide").setAttribute("aria-pressed", isHidden);
}
const areHidden = () => $("objects").classList.contains("hidden");

/** Of the plot's marks under a place, the one whose centre is nearest. */
function markAt(place) {
  const gap = (mark) => distance(centre(mark.corners), place);
  const isUnder = (mark) => contains([mark.corners], place) || gap(mark) < 1.5 * REACH * screenPixel();
  return plot.objects.filter((mark) => (mark.inside || mark.isOurs) && isUnder(mark)).sort((a, b) => gap(a) - gap(b))[0];
}

function cornerAt(place) {
  for (const mark of plot.objects.filter((each) => each.inside && !each.rejected && job.geometry !== "points")) {
    const reach = Math.min(REACH * screenPixel(), Math.min(...sides(mark.corners)) / 3);
    const corner = mark.corners.findIndex((each) => distance(each, place) < reach);
    if (corner >= 0) return { mark, corner };
  }
}

/** The sides for a new mark: those last drawn, or else of the class's middling one here. */
function usualSides() {
  if (job.geometry === "points") return [0, 0];
  const own = plot.objects.filter((mark) => mark.name === chosen && !mark.rejected).map((mark) => sides(mark.corners));
  const middling = own.sort((a, b) => a[0] * a[1] - b[0] * b[1])[own.length >> 1];
  const [first, second] = lastSides ?? middling ?? [OBJECT, OBJECT];
  if (job.geometry === "rotated") return [Math.max(first, second), Math.min(first, second)];
  return Array(2).fill(Math.sqrt(first * second));
}

const remember = () => history.push(structuredClone(plot.objects));

function reshape(mark, corners) {
  Object.assign(mark, { corners, isOurs: true, inside: contains(plot.outline, centre(corners)) });
}

function newMark(corners) {
  const mark = { name: chosen, score: null, rejected: false };
  reshape(mark, corners);
  plot.objects.push(mark);
  return mark;
}

function placeOf(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("view").getScreenCTM().inverse());
  return [x, y].map((value, axis) => Math.max(0, Math.min(value, plot.size[axis])));
}

$("view").onpointerdown = (event) => {
  if (event.button || isMoving) return;
  if (areHidden()) return hide(false);
  const start = placeOf(event);
  const held = event.shiftKey ? {} : (cornerAt(start) ?? { mark: markAt(start) });
  drag = { start, ...held, usual: usualSides() };
  drag.before = drag.mark?.corners;
  $("view").setPointerCapture(event.pointerId);
};

$("view").onpointermove = (event) => {
  pointer = placeOf(event);
  $("view").style.cursor = cornerAt(pointer) ? "nwse-resize" : markAt(pointer) ? "pointer" : "";
  if (!drag || (!drag.hasMoved && distance(pointer, drag.start) < DRAG * screenPixel())) return;
  if (!drag.hasMoved) remember();
  drag.hasMoved = true;
  const { start, before, corner } = drag;
  const step = minus(pointer, start);
  drag.mark ??= newMark(around(start, [0, 0]));
  drag.mark.rejected = false;
  if (corner !== undefined) reshape(drag.mark, between(before[(corner + 2) % 4], pointer, minus(before[1], before[0])));
  else if (before) reshape(drag.mark, before.map((each) => add(each, step)));
  else if (job.geometry === "points") reshape(drag.mark, around(pointer, [0, 0]));
  else if (job.geometry === "upright") reshape(drag.mark, between(start, pointer));
  else reshape(drag.mark, around(add(start, step, 1 / 2), [distance(start, pointer), drag.usual[1]], step));
  draw();
};

$("view").onpointerup = () => {
  if (!drag) return;
  const { mark, start, hasMoved, before, corner, usual } = drag;
  drag = null;
  if (hasMoved) {
    const isFlat = job.geometry !== "points" && Math.min(...sides(mark.corners)) < 2 * screenPixel();
    if (isFlat) reshape(mark, before ?? around(centre(mark.corners), usual));
    else if (!before || corner !== undefined) lastSides = sides(mark.corners);
  } else if (mark || contains(plot.outline, start)) {
    remember();
    if (!mark) newMark(around(start, usual));
    else if (mark.score === null) plot.objects.splice(plot.objects.indexOf(mark), 1);
    else mark.rejected = !mark.rejected;
  } else return say("That is outside the plot. Only objects centred in the bright square count.");
  changed();
};
$("view").onpointerleave = () => (pointer = null);

function changeHovered(change) {
  const mark = plot && pointer && !areHidden() && markAt(pointer);
  if (!mark || mark.rejected) return;
  remember();
  change(mark);
  changed();
}

function move(step) {
  if (isMoving || drag) return;
  isMoving = true;
  queue(step);
}

$("next").onclick = () => {
  const own = plot;
  move(() => save(own, true).then(() => show(0)));
};
$("back").onclick = () => move(() => (isUnsaved ? save(plot, plot.checked) : Promise.resolve()).then(() => show(job.earlier)));
$("hide").onclick = () => hide(!areHidden());
$("undo").onclick = () => {
  if (isMoving || drag) return;
  plot.objects = history.pop();
  changed();
};
$("precision").oninput = estimate;
for (const button of document.querySelectorAll("button")) button.onpointerup = () => button.blur();

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const isOwnKey = event.target.matches("#precision") || (event.target.matches("button") && key === "enter");
  if (!job || isOwnKey || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const button = { enter: "next", arrowleft: "back", z: "undo", h: "hide" }[key];
  const index = key.length === 1 ? KEYS.indexOf(key) : -1;
  if (button) {
    // A held key would mark plots as checked that nobody has seen.
    if (!event.repeat) $(button).click();
  } else if (isMoving || drag) return;
  else if (job.geometry === "rotated" && (key === "q" || key === "e")) {
    changeHovered((mark) => reshape(mark, turned(mark.corners, key === "e" ? TURN : -TURN)));
  } else if (index >= 0 && index < job.classes.length) {
    choose(index);
    changeHovered((mark) => (mark.name = chosen));
  } else return;
  event.preventDefault();
};
window.onresize = draw;
window.onbeforeunload = (event) => {
  if (pending || isUnsaved) event.preventDefault();
};

move(() => show(0));
