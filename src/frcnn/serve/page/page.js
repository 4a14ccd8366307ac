// Each image is predicted once, at the slider's lowest value. The slider and the classes then only redraw.
import { Connection } from "./connection.js";
import { draw } from "./drawing.js";

const SHOWN_SIDE = 1280;
const LEAST_TEXT = 12;  // CSS pixels
const IMAGE_NAME = /\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe?g|p[gnp]m|png|tiff?|webp)$/i;

const $ = (selector) => document.querySelector(selector);
const slider = $("#confidence");
const hidden = new Set();
const cards = new Set();
let model = { classes: [], thresholds: {} };
let common = null;  // the slider's value, once it has been moved
let turn = Promise.resolve();  // one upload at a time, so that many files cannot fill the queue

const server = new Connection(takeModel, () => { $("#offline").hidden = false; });
const colour = (name) => `hsl(${(0.14 + 0.618 * model.classes.indexOf(name)) % 1}turn 100% 67.5%)`;
const usual = (detection) => detection.score >= model.thresholds[detection.label];
const visible = (card) => card.result.detections.filter(
  (detection) => (common === null ? usual(detection) : detection.score >= common) && !hidden.has(detection.label),
);

function takeModel({ classes, thresholds, confidence }) {
  $("#offline").hidden = true;
  if (JSON.stringify({ classes, thresholds }) === JSON.stringify(model)) return;
  model = { classes, thresholds };
  common = null;
  slider.value = confidence;
  hidden.clear();
  $("#classes").replaceChildren(...classes.map(classBox));
  for (const card of cards) if (card.result) predict(card);  // those were another model's
  showAll();
}

function classBox(name) {
  const label = document.createElement("label");
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
  box.onchange = () => {
    if (box.checked) hidden.delete(name); else hidden.add(name);
    showAll();
  };
  label.style.background = colour(name);
  label.append(box, ` ${name}`);
  return label;
}

function predict(card) {
  const { signal } = card.removal;
  setResult(card, null, "Waiting…");
  turn = turn.then(async () => {
    signal.throwIfAborted();
    const result = JSON.parse(await (await server.post(`predict?conf=${slider.min}`, card.file, signal)).text());
    // Only a JPEG is sure to look here as it did to the model: browsers lack TIFF, and have their own depth.
    const own = card.file.type === "image/jpeg" ? await createImageBitmap(card.file).catch(() => null) : null;
    card.source ??= own?.width === result.width ? card.file : await server.post("preview", card.file, signal);
    const scale = SHOWN_SIDE / Math.max(result.width, result.height);
    const [resizeWidth, resizeHeight] = [result.width, result.height].map((side) => Math.ceil(side * scale));
    card.image ??= await createImageBitmap(own ?? card.source, { resizeWidth, resizeHeight, resizeQuality: "high" });
    setResult(card, result);
    show(card);
  }).catch((error) => fail(card, error));
}

function setResult(card, result, status = "") {
  card.result = result;
  for (const part of ["canvas", ".picture", ".json"]) card.part(part).hidden = !result;
  card.part(".status").textContent = status;
}

function fail(card, error) {
  card.figure.classList.add("failed");
  card.part(".status").textContent = error.message;
}

function show(card) {
  if (!card.result) return;
  const canvas = Object.assign(card.part("canvas"), { width: card.image.width, height: card.image.height });
  const onScreen = Math.min(canvas.clientWidth / canvas.width, canvas.clientHeight / canvas.height) || 1;
  const shown = visible(card);
  const textSize = Math.max(SHOWN_SIDE / 52, LEAST_TEXT / onScreen);
  draw(canvas, card.image, shown, { scale: canvas.width / card.result.width, textSize, colour });

  const counts = [...Map.groupBy(shown, ({ label }) => label)].map(([name, own]) => `${own.length} ${name}`);
  const filtered = card.result.detections.filter((detection) => usual(detection) && !shown.includes(detection));
  const parts = [counts.join(", "), filtered.length ? `${filtered.length} hidden by your filters` : ""];
  card.part(".status").textContent = parts.filter(Boolean).join("; ") || "Nothing found";
}

function showAll() {
  const defaults = [...new Set(Object.values(model.thresholds))];
  $("#threshold").value = common?.toFixed(2) ?? (defaults.length === 1 ? defaults[0] : "by class");
  cards.forEach(show);
}

function save(blob, card, ending) {
  const name = `${card.file.name.replace(/\.[^.]*$/, "")}-detections.${ending}`;
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// At the image's own size, so that the saved JSON fits it. It needs no server.
async function savePicture(card) {
  const { width, height } = card.result;
  const canvas = new OffscreenCanvas(width, height);
  const image = await createImageBitmap(card.source).catch(() => card.image);
  const textSize = Math.max(LEAST_TEXT, Math.max(width, height) / 52);
  draw(canvas, image, visible(card), { scale: 1, textSize, colour });
  save(await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 }), card, "jpg");
}

function addCard(file) {
  const figure = $("#card").content.firstElementChild.cloneNode(true);
  const card = { file, figure, removal: new AbortController(), part: (selector) => figure.querySelector(selector) };
  card.part(".name").textContent = file.name;
  card.part(".remove").onclick = () => {
    card.removal.abort();
    cards.delete(card);
    figure.remove();
  };
  card.part(".json").onclick = () => {
    save(new Blob([JSON.stringify({ ...card.result, image: file.name, detections: visible(card) })]), card, "json");
  };
  card.part(".picture").onclick = () => savePicture(card).catch((error) => fail(card, error));
  cards.add(card);
  predict(card);
  return figure;
}

function addAll(files) {
  if (!files.length) return;
  $("#cards").prepend(...[...files].map(addCard));
  scrollTo(0, 0);
}

// A dropped folder's images, with those of its subfolders.
async function filesIn(entry, isInside = false) {
  if (isInside && (entry.name.startsWith(".") || (entry.isFile && !IMAGE_NAME.test(entry.name)))) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => { entry.file(resolve, reject); })];
  const reader = entry.createReader();
  const entries = [];
  for (let more = [null]; more.length; entries.push(...more)) {  // they come a hundred at a time
    more = await new Promise((resolve, reject) => { reader.readEntries(resolve, reject); });
  }
  entries.sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(entries.map((own) => filesIn(own, true)))).flat();
}

slider.oninput = () => {
  common = slider.valueAsNumber;
  showAll();
};
$("#files").onchange = ({ target }) => {
  addAll(target.files);
  target.value = "";
};
window.onresize = showAll;
document.onpaste = (event) => addAll(event.clipboardData.files);
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondrop = async (event) => {
  event.preventDefault();
  document.ondragleave();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => (item.webkitGetAsEntry()?.isDirectory ? filesIn(item.webkitGetAsEntry()) : item.getAsFile()));
  addAll((await Promise.all(found)).flat());
};
server.reach();
