// The running totals, and the precision that the user wants of them.
import { $, element, stored } from "./dom.js";
import * as server from "./server.js";

const PRECISIONS = [2, 3, 5, 8, 10, 15, 20, 25, 30, 50]; // per cent
let turns = 0;

for (const value of PRECISIONS) element("option", $("precision"), { value }, `±${value}%`);
$("precision").value = PRECISIONS.includes(stored.get("precision")) ? stored.get("precision") : 10;

export async function showEstimate() {
  const [turn, wanted, parent] = [++turns, Number($("precision").value), $("estimate")];
  stored.set("precision", wanted);
  // Whatever stops this also stops the saves, which say why.
  const answer = await server.totals(wanted / 100).catch(() => null);
  if (!answer || turn !== turns) return;
  $("progress").textContent = answer.progress;
  parent.replaceChildren();
  for (const { title, text, look } of answer.lines) {
    const line = element("p", parent, { class: look });
    if (title) element("b", line, {}, title);
    line.append(title ? `: ${text}` : text);
  }
}
