// What the learner is doing, and the button that maps all the ground with it.
import { $ } from "./dom.js";
import * as server from "./server.js";

const PAUSE = 700; // ms between looks, while it works
let [timer, turns] = [undefined, 0];

export const learner = { isMapReady: false, hasHead: false };

/** `onNews` is called after each look. */
export async function showLearning(onNews) {
  const turn = ++turns;
  clearTimeout(timer);
  // Whatever stops this also stops the saves, which say why.
  const state = await server.learning().catch(() => null);
  if (!state || turn !== turns) return;
  [learner.isMapReady, learner.hasHead] = [state.is_ready, state.has_head];
  $("learning").hidden = !(state.text || state.warning);
  $("learning").dataset.busy = Boolean(state.is_busy);
  $("learning-text").textContent = state.is_ready ? "The map is ready, and will open once this plot is checked." : state.text;
  [$("learning-warning").textContent, $("learning-warning").hidden] = [state.warning, !state.warning];
  [$("map").textContent, $("map").hidden] = [state.button, !state.button];
  [$("mapped").value, $("mapped").hidden] = [state.share ?? 0, typeof state.share !== "number"];
  if (state.is_busy) timer = setTimeout(() => showLearning(onNews), PAUSE);
  onNews();
}
