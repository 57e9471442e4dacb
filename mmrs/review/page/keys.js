// The keyboard. Most keys press a button, and so do nothing while that one is disabled.
import { classOfKey } from "./classes.js";
import { $ } from "./dom.js";

const BUTTONS = {
  enter: "next", arrowleft: "back", arrowright: "forward", z: "undo", y: "redo",
  h: "hide", f: "fit", g: "explore", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out",
};
const REPEATING = ["zoom-in", "zoom-out"]; // a held Enter would check plots that nobody has seen

/** Whether the control that has the focus needs this key. Every other key is the page's. */
function isForControl({ target }, key) {
  if (target.closest("dialog")) return true;
  if (target.matches("button, summary")) return key === "enter" || key === " ";
  if (target.matches("select")) return ["enter", " ", "arrowup", "arrowdown"].includes(key);
  return target.matches("input") && key.startsWith("arrow");
}

/** `page` gives chooseClass(index), brighten(), escape() and explainWait(). */
export function listenToKeys(gestures, page) {
  document.onkeydown = (event) => {
    const [key, isCommand] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
    if (isForControl(event, key) || event.altKey || (isCommand && key !== "z" && key !== "y")) return;
    const button = key === "z" && event.shiftKey ? "redo" : BUTTONS[key];
    if (key === "shift") gestures.hold({ isAdding: true });
    else if (key === " ") gestures.hold({ isSpaceDown: true });
    else if (key === "escape") gestures.isPressed ? gestures.cancel() : page.escape();
    else if (gestures.isPressed) return;
    else if (button === "next" && $(button).disabled) page.explainWait();
    else if (button) (!event.repeat || REPEATING.includes(button)) && $(button).click();
    else if (key === "b") page.brighten();
    else if (key === "q" || key === "e") gestures.turn(key === "e" ? 1 : -1);
    else if (classOfKey(key) >= 0) page.chooseClass(classOfKey(key));
    else return;
    event.preventDefault();
  };
  document.onkeyup = ({ key }) => {
    if (key === "Shift") gestures.hold({ isAdding: false });
    if (key === " ") gestures.hold({ isSpaceDown: false });
  };
  // After the mouse has used a control, Enter and the arrows must be the page's again.
  document.addEventListener("click", ({ target, detail }) => detail && target.closest("button, summary, [type=range]")?.blur());
  document.addEventListener("change", ({ target }) => target.matches("select:not(dialog *)") && target.blur());
}
