// The running totals, and the precision that the user wants of them.
import { $, counted, element, stored } from "./dom.js";
import * as server from "./server.js";

const PRECISIONS = [2, 3, 5, 8, 10, 15, 20, 25, 30, 50]; // per cent
let turns = 0;

for (const value of PRECISIONS) element("option", $("precision"), { value }, `±${value}%`);
$("precision").value = PRECISIONS.includes(stored.get("precision")) ? stored.get("precision") : 10;

export async function showEstimate(layer) {
  const [turn, wanted, parent] = [++turns, Number($("precision").value), $("estimate")];
  stored.set("precision", wanted);
  // Whatever stops this also stops the saves, which say why.
  const answer = await server.estimate(wanted / 100).catch(() => null);
  if (!answer || turn !== turns) return;
  $("progress").textContent = `${counted(answer.checked, "random plot")} checked`;
  parent.replaceChildren();
  for (const row of answer.rows) {
    const line = element("p", parent);
    element("b", line, {}, row.title);
    line.append(`: ${row.text}.`);
    if (row.more_plots) element("span", line, { class: "faint" }, `About ${counted(row.more_plots, "more plot")} for ±${wanted}%.`);
    else if (row.more_plots === 0) element("span", line, { class: "reached" }, `✓ Within ±${wanted}%.`);
  }
  for (const remark of answer.remarks) element("p", parent, { class: "faint" }, remark);
  if (!layer.model) element("p", parent, { class: "faint" }, "After about twenty plots, train a model on this layer with mmrs train --data.");
}
