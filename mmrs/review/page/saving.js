// Saves, one at a time. Changes that could not be saved wait in the browser for the next page.
import { stored } from "./dom.js";
import * as server from "./server.js";

let queue = Promise.resolve();
const keyOf = (layer) => `unsaved ${layer.key}`;
const waiting = new WeakMap(); // for a plot's edits, the number of the last change that was put by

/** Resolves once the layer holds these edits. With `always`, a plot with no change is saved too. */
export function save(edits, { checks = false, always = checks } = {}) {
  const turn = queue.then(() => (always || edits.unsaved ? send(edits, checks) : undefined));
  queue = turn.catch(() => {});
  return turn;
}

async function send(edits, checks) {
  const { plot, changes } = edits;
  const kept = edits.marks.filter((mark) => mark.state === "kept");
  try {
    edits.wereSaved(kept, changes, await server.save(plot.cell, plot.version, edits.withIds(kept), checks));
    if (waiting.delete(edits)) stored.set(keyOf(edits.layer), null);
  } catch (error) {
    if (!error.isConflict) putBy(edits);
    else if (waiting.delete(edits)) stored.set(keyOf(edits.layer), null);
    throw error;
  }
}

function putBy(edits) {
  // Not again for the same changes, which another tab may have taken and saved by now.
  if (!edits.unsaved || waiting.get(edits) === edits.changes) return;
  const { cell, version } = edits.plot;
  const draft = { cell, version, marks: edits.withIds(), changes: edits.unsaved };
  if (stored.set(keyOf(edits.layer), draft)) waiting.set(edits, edits.changes);
}

export const isPutBy = (edits) => waiting.get(edits) === edits.changes;

/** The changes that an earlier page could not save in this layer, if any. */
export const unsavedIn = (layer) => stored.get(keyOf(layer));
export const forgetUnsaved = (layer) => stored.set(keyOf(layer), null);
