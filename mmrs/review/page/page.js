// The course of a review: which plot is open, and when it may be edited, checked or left.
import { pictureOf } from "./backdrop.js";
import { $, counted, element } from "./dom.js";
import { Edits } from "./edits.js";
import { showEstimate } from "./estimate.js";
import { Gestures } from "./gestures.js";
import { listenToKeys } from "./keys.js";
import * as panel from "./panel.js";
import * as saving from "./saving.js";
import * as server from "./server.js";
import { cellAt } from "./targets.js";
import { View } from "./view.js";

const GLANCE = 500; // ms for which a plot is shown before it can be checked, so a double press checks one
const RETRY = 3000; // ms

let step = null; // the server's last word on what to show: the layer, the plot, the list of plots
let edits = null; // of the plot that is open
let chosenClass;
let justChecked; // the cell that Back returns to
let [tasks, isMoving, hasPicture, hasBeenSeen, isCutOff, isSaveFailing] = [0, false, false, false, false, false];
let glanceTimer, retryTimer;

const canEdit = () => Boolean(edits) && hasPicture && !isMoving && !isCutOff;

const view = new View({ onChange: refresh, onError: warn });
const gestures = new Gestures(view, {
  canEdit,
  chosenClass: () => chosenClass,
  choosePlot,
  refuse: (text, place) => panel.say(text, { offer: place && ["Open that plot", () => choosePlot(place)] }),
  hint: (text) => {
    const share = view.shareReady;
    $("hint").textContent = share < 1 ? `Making an overview of this large image: ${Math.floor(100 * share)}%` : text;
  },
});

/** Bring every control into line with the state. */
function refresh() {
  const { isExploring } = view;
  if (step) panel.showMode(!edits ? "done" : isExploring ? "map" : "plot");
  const [isFree, isEditing] = [Boolean(step) && !isMoving && !isCutOff, canEdit() && !isExploring];
  const enabled = {
    undo: isEditing && edits.canUndo,
    redo: isEditing && edits.canRedo,
    back: isFree && neighbour(-1) !== undefined,
    forward: isFree && neighbour(1) !== undefined,
    next: isEditing && hasBeenSeen,
    "new-class": isFree,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) $(id).disabled = !isEnabled;
  $("explore").setAttribute("aria-pressed", isExploring);
  $("hide").setAttribute("aria-pressed", view.areMarksHidden);
  $("scenes").hidden = !(isExploring && step.layer.scenes > 1);
  $("scenes").selectedIndex = view.scene?.index ?? -1;
  if (step) {
    $("title").textContent = !edits ? "Finished" : isExploring ? "Choose a plot" : panel.titleOf(edits.plot);
    $("source").textContent = $("source").title = view.scene?.source ?? "";
    const saved = edits?.unsaved ? "Saving" : `Every change is saved in ${step.layer.name}`;
    $("saving").textContent = isSaveFailing ? "Not saved" : saved;
    $("saving").className = isSaveFailing ? "warning" : "";
  }
  document.body.setAttribute("aria-busy", tasks > 0 || view.isLoading);
  gestures.showPointed();
}

/** Await some work, with the page marked as busy meanwhile. */
async function task(work) {
  tasks += 1;
  refresh();
  try {
    return await work;
  } finally {
    tasks -= 1;
    refresh();
  }
}

function warn(error) {
  isCutOff ||= Boolean(error.isRestarted);
  let fate = "";
  if (edits?.unsaved) {
    const changes = `Your ${counted(edits.unsaved, "unsaved change")}`;
    if (!error.isStopped && !error.isRestarted) fate = `${changes} will be saved as soon as that is possible.`;
    else if (saving.isPutBy(edits)) fate = `${changes} will then be saved.`;
  }
  const offer = edits && hasPicture ? undefined : ["Try again", () => move(() => show(edits?.plot.cell))];
  panel.say(`${error.message} ${fate}`, { isWarning: true, offer: isCutOff ? undefined : offer });
  refresh();
}

/** Show a cell's plot or, with no cell, whatever is next. */
async function show(cell) {
  const answer = await server.step(cell);
  const { layer, plot, list, ahead } = answer;
  let [picture, failure] = [null, null];
  if (plot) picture = await pictureOf(plot).catch((error) => void (failure = error));
  [step, hasPicture, hasBeenSeen, isSaveFailing, justChecked] = [answer, Boolean(picture), false, false, undefined];
  edits = plot && new Edits(plot, layer, changed);
  view.open(edits, picture);
  view.hideMarks(false);
  gestures.cancel();
  chooseClass(Math.max(0, layer.classes.indexOf(chosenClass)));
  panel.showList(list, plot?.cell, open);
  panel.say();
  if (failure) warn(failure);
  clearTimeout(glanceTimer);
  glanceTimer = setTimeout(() => {
    hasBeenSeen = true;
    refresh();
  }, GLANCE);
  task(showEstimate(layer));
  for (const next of ahead) pictureOf(next).catch(() => {});
}

/** Do something that leads to another plot. Nothing can be edited meanwhile. */
function move(work) {
  if (isMoving || isCutOff || gestures.isPressed) return;
  isMoving = true;
  const own = edits;
  task(work().catch((error) => failed(error, own)).finally(() => (isMoving = false)));
}

async function save(own, options) {
  if (!own) return;
  try {
    await saving.save(own, options);
  } catch (error) {
    isSaveFailing = own === edits && !error.isConflict;
    throw error;
  }
  if (isSaveFailing) panel.say();
  isSaveFailing = false;
}

/** Say what went wrong while `own` was open and, if another program changed it, show it afresh. */
async function failed(error, own) {
  if (own !== edits || own?.isStale) return;
  if (!(error.isConflict && own)) {
    clearTimeout(retryTimer);
    if (own?.unsaved && !error.isRestarted) retryTimer = setTimeout(() => own === edits && keep(own), RETRY);
    return warn(error);
  }
  [own.isStale, isMoving] = [true, true];
  try {
    await show(own.plot.cell);
    const lost = own.unsaved ? `Not saved: your last ${counted(own.unsaved, "change")} here.` : "Look at it again.";
    panel.say(`${error.message} ${lost}`, { isWarning: true });
  } catch (next) {
    own.isStale = false;
    warn(next);
  }
  isMoving = false;
}

function keep(own) {
  const saved = save(own).then(() => own.plot.checked && showEstimate(own.layer));
  task(saved.catch((error) => failed(error, own)));
}

function changed(own) {
  if (!isSaveFailing) panel.say();
  view.drawMarks();
  keep(own);
}

function open(cell) {
  move(async () => {
    await save(edits);
    const isLeftOpen = edits?.changes && !edits.plot.checked && !edits.plot.number && edits.plot.cell !== cell;
    const left = edits?.plot.cell;
    await show(cell);
    const words = "You changed the chosen plot and did not check it, so those changes do not count.";
    if (isLeftOpen) panel.say(words, { offer: ["Go back to it", () => open(left)] });
  });
}

/** Open the plot that holds a place in the scene that is shown. */
async function choosePlot(place) {
  const map = await task(view.fetchMap());
  const chosen = map && cellAt(map, place);
  if (chosen) open(chosen.cell);
  else if (map) panel.say("That ground was not searched in this image, so it has no plot here.");
}

/** The cell of the plot before or after this one in the list. */
function neighbour(direction) {
  if (direction < 0 && justChecked !== undefined) return justChecked;
  const cells = step.list.map(({ cell }) => cell);
  const index = cells.indexOf(edits?.plot.cell);
  return index >= 0 ? cells[index + direction] : edits || direction < 0 ? cells.at(-1) : undefined;
}

function chooseClass(index) {
  if (!(index < step?.layer.classes.length)) return;
  chosenClass = step.layer.classes[index];
  panel.showClasses(step.layer, chosenClass, { choose: chooseClass, remove: removeClass });
  gestures.giveClass(chosenClass);
}

async function addClass(name, parent) {
  if (isMoving) return;
  isMoving = true;
  try {
    // Saved even with no change, so that a random plot keeps its number when earlier ones open again.
    await save(edits, { always: true });
    await server.addClass(name, parent);
    await show(edits?.plot.cell);
    chooseClass(step.layer.classes.length - 1);
  } finally {
    isMoving = false;
  }
}

function removeClass(name) {
  move(async () => {
    await save(edits);
    await server.removeClass(name);
    await show(edits?.plot.cell);
  });
}

function explore() {
  if (view.isExploring) return view.showPlot();
  panel.say();
  view.showWhole();
}

async function listScenes() {
  if (step.layer.scenes < 2) return;
  for (const name of await server.sceneNames()) element("option", $("scenes"), {}, name);
}

/** Take up the changes that an earlier page could not save. */
async function recover() {
  const draft = saving.unsavedIn(step.layer);
  if (!draft) return;
  saving.forgetUnsaved(step.layer);
  await show(draft.cell);
  const changes = counted(draft.changes, "change");
  if (edits.plot.version !== draft.version) {
    return panel.say(`Not saved: ${changes} from an earlier tab, since this plot has changed meanwhile.`, { isWarning: true });
  }
  edits.replaceAll(draft.marks);
  await save(edits);
  panel.say(`Saved ${changes} that an earlier tab could not save.`);
}

const clicks = {
  undo: () => edits.undo(),
  redo: () => edits.redo(),
  back: () => open(neighbour(-1)),
  forward: () => open(neighbour(1)),
  next: () =>
    move(async () => {
      const { cell } = edits.plot;
      await save(edits, { checks: true });
      await show();
      justChecked = cell;
    }),
  "zoom-in": () => edits && view.zoom(1.5),
  "zoom-out": () => edits && view.zoom(1 / 1.5),
  fit: () => edits && view.showPlot(),
  explore: () => edits && explore(),
  hide: () => view.hideMarks(!view.areMarksHidden),
  "new-class": () => panel.askForClass(step.layer, step.list.filter(({ checked }) => checked).length, (...answer) => task(addClass(...answer))),
};
for (const [id, act] of Object.entries(clicks)) $(id).onclick = act;
$("precision").onchange = () => step && task(showEstimate(step.layer));
$("scenes").onchange = () => task(server.sceneMap($("scenes").selectedIndex).then((scene) => view.showWhole(scene), warn));
listenToKeys(gestures, { chooseClass, brighten: panel.brighten, escape: clicks.fit });

window.onbeforeunload = (event) => {
  if (edits?.unsaved && !(isCutOff && saving.isPutBy(edits))) event.preventDefault();
};

panel.showMode("loading");
move(() => show().then(listScenes).then(recover));
