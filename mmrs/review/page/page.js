// The course of a review: which plot or screen is open, and when it may be edited, checked or left.
import { fetchAhead, pictureOf } from "./backdrop.js";
import { $, counted, element } from "./dom.js";
import { Edits } from "./edits.js";
import { showEstimate } from "./estimate.js";
import { Gestures } from "./gestures.js";
import { listenToKeys } from "./keys.js";
import { learner, showLearning } from "./learning.js";
import * as panel from "./panel.js";
import * as saving from "./saving.js";
import { Screen } from "./screen.js";
import * as server from "./server.js";
import { cellAt } from "./targets.js";
import { View } from "./view.js";

// Milliseconds for which each is shown before it can be checked, so that a double press checks one.
const GLANCE = { plot: 500, screen: 1200 };
const RETRY = 3000; // ms

let step = null; // the server's last word on what to show: the layer, the plot, the list of plots
let edits = null; // of the plot that is open
let screen = null; // that is open, once its pictures are there
let address; // of either
let chosenClass;
let justChecked; // the address that Back returns to
let [tasks, isMoving, hasPicture, hasBeenSeen, isCutOff, isSaveFailing] = [0, false, false, false, false, false];
let isMapRefused = false; // since a plot was left unchecked. Only a check tries again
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
    const progress = share < 1 && `Making an overview of this large image: ${Math.floor(100 * share)}%`;
    $("hint").textContent = screen ? "Click each plot that may hold an object. The others count as empty." : progress || text;
  },
});

/** Bring every control into line with the state. */
function refresh() {
  const { isExploring } = view;
  if (step) panel.showMode(step.screen ? "screen" : !edits ? "done" : isExploring ? "map" : "plot");
  const [isFree, isEditing] = [Boolean(step) && !isMoving && !isCutOff, canEdit() && !isExploring];
  const enabled = {
    undo: isEditing && edits.canUndo,
    redo: isEditing && edits.canRedo,
    back: isFree && neighbour(-1) !== undefined,
    forward: isFree && neighbour(1) !== undefined,
    next: (isEditing || (isFree && screen)) && hasBeenSeen,
    "new-class": isFree,
    map: isFree,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) $(id).disabled = !isEnabled;
  $("explore").setAttribute("aria-pressed", isExploring);
  $("hide").setAttribute("aria-pressed", view.areMarksHidden);
  $("scenes").hidden = !(isExploring && step.layer.scenes > 1);
  $("scenes").selectedIndex = view.scene?.index ?? -1;
  if (step) {
    const entry = step.list.find((each) => server.addressOf(each) === address) ?? step.plot ?? { cell: null, screen: step.screen?.number };
    $("title").textContent = !address ? "Finished" : isExploring ? "Choose a plot" : panel.titleOf(entry);
    $("next-words").textContent = !screen ? "This plot is right" : screen.toOpen ? `Open ${counted(screen.toOpen, "plot")}` : screen.picked.size ? "The others are empty" : "All are empty";
    $("source").textContent = $("source").title = view.scene?.source ?? "";
    const saved = edits?.unsaved ? "Saving" : screen ? "A screen is saved when you go on" : `Every change is saved in ${step.layer.name}`;
    $("saving").textContent = isSaveFailing ? "Not saved" : saved;
    $("saving").className = isSaveFailing ? "warning" : "";
  }
  $("stage").classList.toggle("leaving", isMoving);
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
  let offer = hasPicture ? undefined : ["Try again", () => move(() => show(address))];
  if (Number.isInteger(error.cell) && server.addressOf(error) !== address) offer = ["Open that plot", () => open(server.addressOf(error))];
  panel.say(`${error.message} ${fate}`, { isWarning: true, offer: isCutOff ? undefined : offer });
  refresh();
}

/** Show the plot or screen at an address or, with none, whatever is next. */
async function show(wanted) {
  fetchAhead([]);
  const answer = await server.step(wanted);
  const { layer, plot, list, ahead } = answer;
  let failure;
  const noting = (error) => void (failure = error);
  const picture = plot && (await pictureOf(plot).catch(noting));
  screen = answer.screen && (await Screen.load(answer.screen, refresh).catch(noting));
  [step, hasPicture, hasBeenSeen, isSaveFailing, justChecked] = [answer, Boolean(picture || screen), false, false, undefined];
  address = plot || answer.screen ? server.addressOf({ cell: plot?.cell, screen: answer.screen?.number }) : undefined;
  edits = plot && new Edits(plot, layer, changed);
  panel.showMode(plot ? "plot" : "screen"); // on a phone, the stage's size depends on it
  window.scrollTo(0, 0);
  if (screen) screen.show();
  else $("screen").replaceChildren();
  view.open(edits, picture);
  view.hideMarks(false);
  gestures.cancel();
  chooseClass(Math.max(0, layer.classes.indexOf(chosenClass)));
  panel.showList(list, address, open);
  panel.say();
  if (failure) warn(failure);
  clearTimeout(glanceTimer);
  glanceTimer = setTimeout(() => {
    hasBeenSeen = true;
    refresh();
  }, GLANCE[plot ? "plot" : "screen"]);
  task(showEstimate());
  task(showLearning(takeNewsIfIdle));
  fetchAhead(ahead);
}

/** Do something that leads to another plot. Nothing can be edited meanwhile. */
function move(work) {
  if (isMoving || isCutOff || gestures.isPressed) return;
  isMoving = true;
  const own = edits ?? screen;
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
  if (own !== (edits ?? screen) || own?.isStale) return;
  if (!(error.isConflict && own)) {
    clearTimeout(retryTimer);
    if (own?.unsaved && !error.isRestarted) retryTimer = setTimeout(() => own === edits && keep(own), RETRY);
    return warn(error);
  }
  [own.isStale, isMoving] = [true, true];
  try {
    await show(address);
    const lost = own.unsaved ? `Not saved: your last ${counted(own.unsaved, "change")} here.` : "Look at it again.";
    panel.say(`${error.message} ${lost}`, { isWarning: true });
  } catch (next) {
    own.isStale = false;
    warn(next);
  }
  isMoving = false;
}

function keep(own) {
  const saved = save(own).then(() => own.plot.checked && showEstimate());
  task(saved.catch((error) => failed(error, own)));
}

function changed(own) {
  if (!isSaveFailing) panel.say();
  view.drawMarks();
  keep(own);
}

function open(wanted) {
  move(async () => {
    await save(edits);
    const [left, isLeftOpen] = [address, edits?.changes && !edits.plot.checked && !edits.plot.number && address !== wanted];
    await show(wanted);
    const words = "You changed the chosen plot and did not check it, so those changes do not count.";
    if (isLeftOpen) panel.say(words, { offer: ["Go back to it", () => open(left)] });
  });
}

/** A screen's wait is long enough that an Enter which does nothing looks like a fault. */
function explainWait() {
  if (screen && !hasBeenSeen && !isMoving) panel.say("That was too quick. Look at each picture, then press Enter again.");
}

/** Put the new map in the layer's place, and go on with its first plot. */
async function openMap() {
  const refusal = await server.map("finish").then(() => null, (error) => error);
  await show();
  isMapRefused = Boolean(refusal);
  if (refusal) warn(refusal);
  else panel.say("The map is saved. From here on, random plots give the total.");
}

/** Show the new map, or the first proposals. A plot that the user has begun on is left as it is. */
function takeNewsIfIdle() {
  if (edits?.changes || screen?.picked.size || view.isExploring || $("class-dialog").open) return;
  if (learner.isMapReady && !isMapRefused) move(openMap);
  else if (learner.hasHead && edits?.plot.awaits_head) move(() => show(address));
}

/** Open the plot that holds a place in the scene that is shown. */
async function choosePlot(place) {
  const map = await task(view.fetchMap());
  const chosen = map && cellAt(map, place);
  if (chosen) open(server.addressOf(chosen));
  else if (map) panel.say("That ground was not searched in this image, so it has no plot here.");
}

/** The address before or after this one in the list. */
function neighbour(direction) {
  if (direction < 0 && justChecked) return justChecked;
  const addresses = step.list.map(server.addressOf);
  const index = addresses.indexOf(address);
  return index >= 0 ? addresses[index + direction] : address || direction < 0 ? addresses.at(-1) : undefined;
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
    await show(address);
    chooseClass(step.layer.classes.length - 1);
  } finally {
    isMoving = false;
  }
}

function removeClass(name) {
  const remove = async () => {
    await save(edits);
    await server.removeClass(name);
    await show(address);
  };
  panel.say(`No plot will stay checked for ${name}.`, { offer: ["Remove that class", () => move(remove)] });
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
  // A new prediction may have left the layer with no such plot.
  await show(server.addressOf(draft)).finally(() => saving.forgetUnsaved(step.layer));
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
      const checked = address;
      await (screen ? server.seeScreen(screen.number, screen.version, [...screen.picked]) : save(edits, { checks: true }));
      if (learner.isMapReady) return openMap();
      await show();
      justChecked = checked;
    }),
  map: () =>
    move(async () => {
      $("map").blur(); // or Enter would press it again
      await save(edits);
      isMapRefused = false;
      await server.map("begin");
      await showLearning(takeNewsIfIdle);
    }),
  "zoom-in": () => edits && view.zoom(1.5),
  "zoom-out": () => edits && view.zoom(1 / 1.5),
  fit: () => edits && view.showPlot(),
  explore: () => edits && explore(),
  hide: () => view.hideMarks(!view.areMarksHidden),
  "new-class": () => panel.askForClass(step.layer, step.list.some(({ checked }) => checked), (...answer) => task(addClass(...answer))),
};
for (const [id, act] of Object.entries(clicks)) $(id).onclick = act;
$("precision").onchange = () => step && task(showEstimate());
$("scenes").onchange = () => task(server.sceneMap($("scenes").selectedIndex).then((scene) => view.showWhole(scene), warn));
listenToKeys(gestures, { chooseClass, brighten: panel.brighten, escape: clicks.fit, explainWait });

window.onbeforeunload = (event) => {
  if (edits?.unsaved && !(isCutOff && saving.isPutBy(edits))) event.preventDefault();
};

panel.showMode("loading");
move(() => show().then(listScenes).then(recover));
