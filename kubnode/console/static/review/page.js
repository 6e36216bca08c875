// The review page: shows one case at a time, and turns keys and clicks into a review.
import { Case } from "./case.js";
import { Queue } from "./queue.js";
import { Unreachable, askJson, pause } from "./requests.js";
import { View } from "./view.js";

const LOOK_MS = 250; // nobody has seen an image sooner, so an earlier key was meant for the last one
const MARK_ZOOM = 4;
const SCROLLING_KEYS = [" ", "Home", "End", "PageUp", "PageDown", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"];

const $ = (id) => document.getElementById(id);
const page = $("review");
const [view, ctView] = [new View($("image")), new View($("ct"))];
const queue = page.dataset.queue ? new Queue(page.dataset.queue) : null;
const verdictNames = Object.fromEntries([...page.querySelectorAll("[data-verdict]")].map(({ dataset }) => [dataset.verdict, dataset.name]));
let [current, previous, turn, judgeFrom] = [null, null, 0, Infinity];

// `coming` resolves to a case, or to null after the last. Until it is on screen, nothing can be judged.
async function open(coming) {
  const own = ++turn;
  [current, judgeFrom] = [null, Infinity];
  page.dataset.state = "loading";
  page.classList.remove("unmarked", "answerable");
  delete page.dataset.job;
  view.show(null);
  ctView.show(null);
  wait("image", "Loading…");
  try {
    const item = await coming;
    if (own !== turn) return item && queue.putBack(item);
    if (!(current = item)) return void (page.dataset.state = "finished");
    page.dataset.job = item.job;
    item.onwait = () => item === current && showWaits();
    showWaits();
    await item.ready;
    if (own === turn) await show(item, () => own === turn);
  } catch (error) {
    if (own !== turn) return;
    page.dataset.state = "failed";
    wait("image", `${current ? `Job ${current.job} cannot be shown. ` : ""}${error.message}${queue ? " Press S to skip it." : ""}`);
  }
}

async function show(item, isCurrent) {
  page.dataset.state = "drawing";
  $("ct-pane").hidden = !item.facts.ct;
  describe(item.facts);
  Object.assign(item, { selected: Math.max(item.marks.indexOf(item.unanswered[0]), 0), justAnswered: false });
  view.show(item.image, item.marks[item.selected]?.shape.slice ?? item.image.firstSlice);
  update();
  wait("image", "");
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // after the frame is painted
  if (!isCurrent()) return;
  judgeFrom = performance.now() + LOOK_MS;
  page.dataset.state = "shown";
  setTimeout(() => isCurrent() && (page.dataset.state = "ready"), LOOK_MS + 1);
  if (item.ct) showCt(item, isCurrent);
  await item.image.loadAll(() => (isCurrent() ? view.slice : null)).catch(() => {});
  await queue?.refill().catch(() => {});
}

async function showCt(item, isCurrent) {
  $("ct-marks").replaceChildren();
  wait("ct", item.ctWait ?? "Loading…");
  try {
    const [image, marks] = await item.ct;
    if (!isCurrent()) return;
    ctView.show(image, image.firstSlice);
    ctView.marks = marks.map(({ shape, number, possible }) => ({ shape, name: number, classes: [possible && "possible"] }));
    const button = (mark) => element("button", `${mark.number}. ${mark.name}`, { onclick: () => ctView.goTo(mark.shape) });
    $("ct-marks").replaceChildren(...marks.map(button));
    wait("ct", "");
    await image.loadAll(() => (isCurrent() ? ctView.slice : null)).catch(() => {});
  } catch (error) {
    if (isCurrent()) wait("ct", `The CT cannot be shown. ${error.message}`);
  }
}

function showWaits() {
  if (!current.image) wait("image", current.wait ?? "Loading…");
  else if (!ctView.image && current.ctWait) wait("ct", current.ctWait);
}

function wait(pane, text) {
  $(pane).querySelector(".wait").textContent = text;
}

function element(name, textContent, properties) {
  return Object.assign(document.createElement(name), { textContent, ...properties });
}

function describe(facts) {
  Object.assign($("job"), { textContent: `Job ${facts.job}`, href: `/jobs/${facts.job}` });
  $("patient").textContent = facts.patient;
  $("study").textContent = facts.study;
  $("cautions").textContent = facts.cautions.join(" ");
  $("ct-says").textContent = facts.ct?.says ?? "";
  $("readers").replaceChildren(...facts.reviews.map((line) => element("li", line)));
}

// Redraws all that depends on the answers.
function update(message = "") {
  const { marks, answers, selected, image } = current;
  const stones = answers.missed.map((stone, at) => ({ stone, shape: image.shapeOf(stone), name: `+${at + 1}`, classes: ["stone", "missed"] }));
  const tone = (verdict) => (verdict === "stone" || verdict === "cannot_tell" ? verdict : verdict && "rejected");
  const drawn = marks.map(({ shape, number, possible }, at) => {
    const classes = [possible && "possible", tone(answers.verdicts[number]), at === selected && "selected"];
    return { at, shape, name: number, classes };
  });
  view.marks = [...drawn, ...stones];
  const row = ({ name, classes }, what, answer, onclick) => {
    const item = element("li", "", { className: classes.filter(Boolean).join(" "), onclick });
    item.append(element("b", name), element("span", what), element("em", answer));
    return item;
  };
  const found = ({ stone }) => (stone.isOutlining ? "Outlining…" : stone.isPoint ? "Stone, as a point" : "Stone");
  $("marks").replaceChildren(
    ...marks.map((mark, at) => row(drawn[at], mark.name, verdictNames[answers.verdicts[mark.number]] ?? "?", () => select(at))),
    ...stones.map((each) => row(each, "Missed by the model", found(each), () => view.goTo(each.shape))),
  );
  $("marks").querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  page.classList.toggle("no-marks", !marks.length);
  $("own-note").textContent = answers.note && `Note: ${answers.note}`;
  $("next-step").textContent = message || nextStep();
  $("next-step").classList.toggle("caution", Boolean(message));
  view.draw();
}

function nextStep() {
  const missed = "Click any missed stone";
  if (current.unanswered.length) return `What is mark ${current.marks[current.selected].number}?`;
  return current.marks.length || current.hasStone ? `${missed}, then press Enter.` : `No mark. ${missed}, or press N.`;
}

view.ondraw = () => {
  if (!view.image || view.image !== current?.image) return;
  for (const mark of current.marks) if (view.shows(mark.shape)) current.seen.add(mark);
  const mark = current.marks[current.selected];
  page.classList.toggle("answerable", current.seen.has(mark));
  if (mark) view.magnify($("magnified"), mark.shape);
};

function select(at) {
  const { marks } = current;
  if (!marks.length) return;
  Object.assign(current, { selected: (at + marks.length) % marks.length, justAnswered: false });
  view.goTo(marks[current.selected].shape);
  update();
}

// A mark on a slice that has not been on screen is shown instead of judged.
function showUnseen(marks) {
  const unseen = marks.find((mark) => !current.seen.has(mark));
  if (!unseen) return false;
  select(current.marks.indexOf(unseen));
  update(`Look at mark ${unseen.number} first.`);
  return true;
}

function answer(verdict) {
  const mark = current.marks[current.selected];
  if (!mark) return update("There is no mark to judge. Click a missed stone, or press N.");
  if (showUnseen([mark])) return;
  // One key too many must not change the last mark.
  if (current.justAnswered) return update("Every mark has its answer. Press Enter to save, or U to undo.");
  current.change({ verdicts: { ...current.answers.verdicts, [mark.number]: verdict } });
  const next = current.unanswered[0];
  select(next ? current.marks.indexOf(next) : current.selected);
  current.justAnswered = !next;
}

view.onclick = async (event, place, hit) => {
  if (event.timeStamp < judgeFrom) return;
  const item = current;
  if (hit && !hit.stone) return select(hit.at);
  if (hit) return item.change({ missed: item.answers.missed.filter((stone) => stone !== hit.stone) }), update();
  const point = { slice: place.slice, top: place.row, left: place.column, rows: 1, columns: 1, runs: [0, 1] };
  const stone = { ...place, outline: [point], isPoint: true };
  item.change({ missed: [...item.answers.missed, stone] });
  stone.isOutlining = true;
  page.classList.remove("unmarked");
  update();
  const outlined = await askJson(`/jobs/${item.job}/review/outline`, place).catch(() => null);
  Object.assign(stone, outlined?.outline && outlined);
  delete stone.isOutlining;
  if (item !== current) return;
  const marked = item.marks.find((mark) => overlaps(mark, stone)) ?? item.answers.missed.find((each) => each !== stone && overlaps(each, stone));
  if (marked) item.answers.missed = item.answers.missed.filter((each) => each !== stone);
  if (marked?.number) select(item.marks.indexOf(marked));
  item.keepDraft();
  update(marked ? "That stone is already marked." : "");
};

// Each one's middle lies in the other's box.
function overlaps(one, other) {
  const holds = ({ outline }, { slice, row, column }) =>
    outline.some((box) => box.slice === slice && row >= box.top && row < box.top + box.rows && column >= box.left && column < box.left + box.columns);
  return holds(one, other) && holds(other, one);
}

function save(conclusion) {
  if (current.answers.missed.some((stone) => stone.isOutlining)) return update("Wait for the outline, or press U to undo the click.");
  current.save(conclusion);
  const named = { stones: "stones", no_stone: "no stone", cannot_tell: "cannot tell" }[conclusion];
  $("last").textContent = `Job ${current.job}: ${named}.${queue ? " U goes back to it." : ""}`;
  if (queue) advance();
  else update(), ($("next-step").textContent = "Saving…");
}

function advance() {
  if (current && !current.image) current.isWanted = false;
  previous = current?.image ? current : null;
  open(nextCase());
}

async function nextCase() {
  for (;;) {
    try {
      return await queue.next();
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      if (!current) wait("image", error.message);
      await pause(1000);
    }
  }
}

const judgements = {
  save() {
    const [first] = current.unanswered;
    if (first) return select(current.marks.indexOf(first)), update(`Mark ${first.number} needs an answer.`);
    if (!current.marks.length && !current.hasStone) return update("Press N for no stone, or click a stone.");
    save(current.hasStone ? "stones" : current.hasDoubt ? "cannot_tell" : "no_stone");
  },
  noStone() {
    if (current.hasStone) return update("You have named a stone here. Press Enter to save, or U to undo.");
    if (current.hasDoubt) return update("You could not tell about a mark. Answer it again, or press C.");
    if (showUnseen(current.unanswered)) return;
    const rest = current.unanswered.map((mark) => [mark.number, "other"]);
    if (rest.length) current.change({ verdicts: { ...current.answers.verdicts, ...Object.fromEntries(rest) } });
    save("no_stone");
  },
  cannotTell() {
    if (current.hasStone) return update("You have named a stone here. Press Enter to save, or U to undo.");
    save("cannot_tell");
  },
  note() {
    if (!current.facts.keeps_note) return update("This job is purged, so no note is kept.");
    $("note").value = current.answers.note;
    $("note-dialog").showModal();
  },
};

const stack = () => (ctView.image ? ctView : view);
const viewing = {
  hide: () => page.classList.toggle("unmarked"),
  enlarge() {
    const mark = current.marks[current.selected];
    if (view.zoom > 1) view.zoomBy(0);
    else if (mark) view.goTo(mark.shape, MARK_ZOOM);
    else view.zoomBy(MARK_ZOOM / 2);
  },
  zoomIn: () => view.zoomBy(1.4),
  zoomOut: () => view.zoomBy(1 / 1.4),
  window: () => [view, ctView].forEach((each) => each.image && each.useWindow(each.preset + 1)),
  invert: () => ((view.inverted = !view.inverted), view.draw()),
  reset: () => [view, ctView].forEach((each) => each.image && each.reset()),
  previousMark: () => select(current.selected - 1),
  nextMark: () => select(current.selected + 1),
  up: () => stack().scrollTo(stack().slice - 1),
  down: () => stack().scrollTo(stack().slice + 1),
};

function undo() {
  if (view.image && current.history.length) return current.undo(), select(current.selected), update();
  if (!previous) return;
  if (current) queue.putBack(current);
  const item = previous;
  previous = null;
  queue.skipped = queue.skipped.filter((job) => job !== item.job);
  $("last").textContent = `Back at job ${item.job}.${item.conclusion ? " Its review stands until you save it again." : ""}`;
  open(item);
}

function skip() {
  if (!queue || !current) return;
  queue.skipped.push(current.job);
  $("last").textContent = `Job ${current.job} is skipped.`;
  advance();
}

function act({ verdict, action }, event) {
  if (action in viewing) {
    if (view.image) viewing[action]();
  } else if (event.repeat) return;
  else if (action === "undo") undo();
  else if (action === "skip") skip();
  else if (event.timeStamp < judgeFrom) return;
  else if (verdict) answer(verdict);
  else judgements[action]();
}

// The buttons name their own keys, so the page shows exactly the keys that work.
const buttons = [...page.querySelectorAll("button[aria-keyshortcuts]")];
document.addEventListener("keydown", (event) => {
  if ($("note-dialog").open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (["Enter", " "].includes(event.key) && event.target.matches("a, button")) return;
  // On a keyboard with another script, a letter is known by its place.
  const key = /^[^\0-~]$/.test(event.key) && /^Key/.test(event.code) ? event.code.at(-1) : event.key;
  const button = buttons.find((each) => each.ariaKeyShortcuts.toLowerCase().split(" ").includes(key.toLowerCase()));
  if (button || SCROLLING_KEYS.includes(event.key)) event.preventDefault();
  if (button) act(button.dataset, event);
});
for (const button of buttons) button.addEventListener("click", (event) => (event.detail < 2 || button.dataset.action in viewing) && act(button.dataset, event));
// A clicked button would keep the focus, and take the next Enter.
page.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());

$("note-form").addEventListener("submit", () => {
  current.change({ note: $("note").value.trim() });
  update();
});

addEventListener("reviewsent", async ({ detail: { job, saved } }) => {
  if (queue && !saved) queue.skipped.push(job);
  if (queue || job !== current?.job || !view.image) return;
  if (saved) describe(await askJson(`/jobs/${job}/review/case`).catch(() => current.facts));
  $("next-step").textContent = saved ? "Saved." : "Not saved.";
});

// Leaving hands the reserved cases to other readers, unless one is half done.
addEventListener("pagehide", () => {
  const fields = new URLSearchParams({ csrf: document.body.dataset.csrf });
  if (queue && !current?.history.length && !outbox.waiting().length) navigator.sendBeacon("/reviews/release", fields);
});

open(queue ? nextCase() : new Case(Number(page.dataset.only)));
