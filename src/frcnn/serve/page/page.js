// Each image is predicted once, at the slider's lowest value. The slider and the classes then only redraw.
const SHOWN_SIDE = 1280, SAVED_SIDE = 4096;
const slider = document.querySelector("#confidence");
const model = await (await fetch("health")).json();
const hidden = new Set(), cards = new Set();
let turn = Promise.resolve();  // one upload at a time, so that many files cannot fill the queue

const colour = (name) => `hsl(${(0.14 + 0.618 * model.classes.indexOf(name)) % 1}turn 100% 67.5%)`;
const visible = (card) => card.result.detections.filter((d) => d.score >= slider.valueAsNumber && !hidden.has(d.label));

async function post(route, file) {
  const response = await fetch(route, { method: "POST", body: file });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

async function decode(file, { width, height }, side) {
  // Only a JPEG is sure to look here as it did to the model: browsers lack TIFF, and blend transparency.
  const source = file.type === "image/jpeg" ? await createImageBitmap(file).catch(() => null) : null;
  const whole = source?.width === width ? source : await createImageBitmap(await (await post("preview", file)).blob());
  const scale = Math.min(side, Math.max(width, height, SHOWN_SIDE)) / Math.max(width, height);
  const [resizeWidth, resizeHeight] = [width, height].map((length) => Math.ceil(length * scale));
  return createImageBitmap(whole, { resizeWidth, resizeHeight, resizeQuality: "high" });
}

function draw(canvas, picture, card) {
  Object.assign(canvas, { width: picture.width, height: picture.height });
  const pen = canvas.getContext("2d"), scale = picture.width / card.result.width;
  const size = Math.max(picture.width, picture.height) / 52, worstFirst = visible(card).reverse();
  pen.drawImage(picture, 0, 0);
  Object.assign(pen, { font: `${size}px system-ui, sans-serif`, lineWidth: size / 7, textBaseline: "middle" });
  for (const { box, label } of worstFirst) {
    pen.strokeStyle = colour(label);
    pen.strokeRect(...[box[0], box[1], box[2] - box[0], box[3] - box[1]].map((value) => value * scale));
  }
  for (const { box, label, score } of worstFirst.length > 100 ? [] : worstFirst) {  // captions would bury a crowd
    const caption = `${label} ${score.toFixed(2)}`, width = pen.measureText(caption).width + size / 2;
    const x = Math.max(0, Math.min(box[0] * scale, canvas.width - width)), y = Math.max(0, box[1] * scale - 1.3 * size);
    pen.fillStyle = colour(label);
    pen.fillRect(x, y, width, 1.3 * size);
    pen.fillStyle = "#000";
    pen.fillText(caption, x + size / 4, y + 0.7 * size);
  }
}

function show(card) {
  draw(card.part("canvas"), card.picture, card);
  const counts = new Map();
  for (const { label } of visible(card)) counts.set(label, (counts.get(label) ?? 0) + 1);
  card.part(".status").textContent = [...counts].map(([name, count]) => `${count} ${name}`).join(", ") || "Nothing found";
}

function showAll() {
  document.querySelector("#threshold").value = slider.valueAsNumber.toFixed(2);
  cards.forEach(show);
}

function save(blob, file, ending) {
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(blob), download: `${file.name.replace(/\.[^.]*$/, "")}-detections.${ending}`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function add(file) {
  const figure = document.querySelector("#card").content.firstElementChild.cloneNode(true);
  const card = { part: (selector) => figure.querySelector(selector) };
  card.part(".name").textContent = file.name;
  card.part(".remove").onclick = () => { cards.delete(card); figure.remove(); };
  card.part(".json").onclick = () => {
    save(new Blob([JSON.stringify({ ...card.result, image: file.name, detections: visible(card) })]), file, "json");
  };
  card.part(".picture").onclick = async () => {
    const canvas = document.createElement("canvas");
    draw(canvas, await decode(file, card.result, SAVED_SIDE), card);
    canvas.toBlob((blob) => save(blob, file, "jpg"), "image/jpeg", 0.92);
  };
  turn = turn.then(async () => {
    card.result = await (await post(`predict?conf=${slider.min}`, file)).json();
    card.picture = await decode(file, card.result, SHOWN_SIDE);
    figure.querySelectorAll("[hidden]").forEach((part) => { part.hidden = false; });
    if (figure.isConnected) cards.add(card);
    show(card);
  }).catch((error) => {
    figure.classList.add("failed");
    card.part(".status").textContent = error.message;
  });
  return figure;
}

const addAll = (files) => document.querySelector("#cards").prepend(...[...files].map(add));

for (const name of model.classes) {
  const label = document.createElement("label");
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
  box.onchange = () => { box.checked ? hidden.delete(name) : hidden.add(name); showAll(); };
  label.style.background = colour(name);
  label.append(box, ` ${name}`);
  document.querySelector("#classes").append(label);
}
slider.value = model.confidence;
slider.oninput = showAll;
showAll();

document.querySelector("#files").onchange = ({ target }) => { addAll(target.files); target.value = ""; };
document.onpaste = (event) => addAll(event.clipboardData.files);
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => { event.preventDefault(); document.ondragleave(); addAll(event.dataTransfer.files); };
