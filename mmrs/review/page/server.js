// Every request that the page makes. A failure is an Error whose message is for the user.

const STOPPED = `The server has stopped. Run mmrs review again, with --port ${location.port}.`;
const RESTARTED = "mmrs review was started again. Open the new address that it printed.";

async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post).catch(() => {
    throw Object.assign(new Error(STOPPED), { isStopped: true });
  });
  if (response.ok) return response;
  if (response.status === 403) throw Object.assign(new Error(RESTARTED), { isRestarted: true });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(answer.error), { isConflict: response.status === 409, cell: answer.cell });
}

const ask = async (path, body) => (await request(path, body)).json();

function query([x1, y1, x2, y2], more = {}) {
  const [left, top, right, bottom] = [Math.floor(x1), Math.floor(y1), Math.ceil(x2), Math.ceil(y2)];
  return new URLSearchParams({ x1: left, y1: top, x2: right, y2: bottom, ...more });
}

let revision = 0; // of the layer. A new prediction may number its scenes otherwise

/** The address of a plot, which has a `cell`, or of a screen. */
export const addressOf = ({ cell = null, screen }) => (cell === null ? `screens/${screen}` : `plots/${cell}`);

/** The plot or screen at an address or, with none, whatever is to be checked next. */
export async function step(address = "next") {
  const answer = await ask(address);
  revision = answer.layer.revision;
  return answer;
}

export const save = (cell, version, marks, checked) => ask(`plots/${cell}`, { version, marks, checked });
export const seeScreen = (number, version, opened) => ask(`screens/${number}`, { version, opened });
export const addClass = (name, parent) => ask("classes/add", { name, split_from: parent });
export const removeClass = (name) => ask("classes/remove", { name });
export const learning = () => ask("learning");
export const map = (step) => ask(`map/${step}`, {});
export const totals = (precision) => ask(`totals?precision=${precision}`);
export const sceneNames = () => ask("scenes");
export const sceneMap = (index) => ask(`scenes/${index}`);
export const centres = (index, box) => ask(`scenes/${index}/centres?${query(box)}`);

/** Gives its bitmap, the box that it shows, and the share of it that is ready. */
export async function picture(index, box, most) {
  const response = await request(`scenes/${index}/picture?${query(box, { most: Math.ceil(most), revision })}`);
  return { ...JSON.parse(response.headers.get("X-Picture")), bitmap: await createImageBitmap(await response.blob()) };
}
