// The words and controls around the picture: messages, the classes, the list of plots, the light.
import { colourOf, keyOf } from "./classes.js";
import { $, element, stored } from "./dom.js";
import { addressOf } from "./server.js";

const DRAGGING = {
  upright: "Draw a box, or move a box or its corner",
  rotated: "Draw along an object, or move a box or its corner",
  points: "Move a point",
};

/** Show what belongs to "plot", "map", "screen" or "done", and hide the rest. */
export function showMode(mode) {
  document.body.dataset.mode = mode;
  for (const each of document.querySelectorAll("[data-with]")) each.hidden = !each.dataset.with.split(" ").includes(mode);
}

/** `offer` is a button's words and what it does. With no text, the message goes. */
export function say(text = "", { isWarning = false, offer } = {}) {
  const message = $("message");
  [message.textContent, message.hidden, message.className] = [text, !text, isWarning ? "warning" : ""];
  if (offer) element("button", message, { class: "link" }, offer[0]).onclick = offer[1];
}

export function showClasses({ classes, added, geometry }, chosen, { choose, remove }) {
  $("classes").replaceChildren();
  classes.forEach((name, index) => {
    const group = element("span", $("classes"), { class: "group" });
    group.style.setProperty("--colour", colourOf(index));
    const button = element("button", group, { role: "radio", "aria-checked": name === chosen });
    if (keyOf(index)) element("kbd", button, {}, keyOf(index));
    button.append(name);
    button.onclick = () => choose(index);
    const words = `Remove the class ${name}`;
    if (added.includes(name)) element("button", group, { title: words, "aria-label": words }, "×").onclick = () => remove(name);
  });
  $("dragging").textContent = DRAGGING[geometry];
  for (const each of document.querySelectorAll(".rotated")) each.hidden = geometry !== "rotated";
}

/** Of a plot or a screen, as the server's list describes them. */
export function titleOf({ cell, number, screen, checked }) {
  const plot = !number ? "Chosen plot" : screen ? `Plot ${number}, from screen ${screen}` : `Plot ${number}`;
  return `${cell === null ? `Screen ${screen}` : plot}${checked ? " (checked)" : ""}`;
}

export function showList(entries, address, open) {
  $("list").replaceChildren();
  for (const entry of entries) {
    const [title, own] = [titleOf(entry), addressOf(entry)];
    const [kind, label] = entry.cell === null ? ["screen", ""] : entry.screen ? ["opened", "↳"] : ["", entry.number ?? "★"];
    const attributes = { class: `${kind} ${entry.checked ? "checked" : ""}`, title, "aria-label": title, "aria-current": own === address };
    element("button", $("list"), attributes, label).onclick = () => open(own);
  }
  const current = $("list").querySelector("[aria-current=true]") ?? $("list").lastChild;
  if (current) $("list").scrollTop = current.offsetTop - $("list").clientHeight / 2;
}

/** `add(name, parent)` resolves once the class is there, and rejects with why it cannot be. */
export function askForClass({ classes }, hasChecks, add) {
  $("class-form").reset();
  $("class-parent").replaceChildren();
  for (const words of ["not marked", ...classes.map((name) => `marked as ${name}`)]) element("option", $("class-parent"), {}, words);
  const parent = () => classes[$("class-parent").selectedIndex - 1] ?? null;
  $("class-parent").onchange = () => {
    const splitting = parent() ? `To move a mark from ${parent()} to it, point at the mark and press the new class's key. ` : "";
    const which = parent() ? `that holds a mark of ${parent()}` : "and screen";
    const reopening = hasChecks ? `Each checked plot ${which} will open again, with your marks.` : "";
    $("class-effect").textContent = splitting + reopening;
  };
  $("class-parent").onchange();
  $("class-error").textContent = "";
  $("class-cancel").onclick = () => $("class-dialog").close();
  $("class-form").onsubmit = (event) => {
    event.preventDefault();
    add($("class-name").value, parent()).then(
      () => $("class-dialog").close(),
      (error) => ($("class-error").textContent = error.message),
    );
  };
  // Or the focus would return to that button, and Enter would open the dialog again.
  $("new-class").blur();
  $("class-dialog").showModal();
}

/** A curve lifts the shadows, where a plain gain would turn bright roofs and cars white. */
function applyBrightness() {
  const steps = Number($("brightness").value);
  for (const band of $("gamma").querySelectorAll("[type=gamma]")) band.setAttribute("exponent", 1.4 ** -steps);
  $("stage").classList.toggle("brightened", steps !== 0);
}

export function brighten() {
  const next = Math.floor(Number($("brightness").value)) + 1;
  $("brightness").value = next > $("brightness").max ? 0 : next;
  applyBrightness();
}

$("brightness").oninput = applyBrightness;
applyBrightness(); // Firefox keeps a control's value through a reload
$("help").open = stored.get("help") ?? true;
$("help").ontoggle = () => stored.set("help", $("help").open);
