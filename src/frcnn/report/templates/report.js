// The page holds each figure once for all classes and once for each class. The menu chooses which is shown.
const $ = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const curves = JSON.parse($("curves").textContent);  // for all classes under "", and for each under its number

function showClass() {
  const label = $("filter").value;
  for (const item of all("[data-for]")) item.hidden = item.dataset.for !== label;
  for (const item of all("[data-classes]")) {
    item.hidden = label ? !item.dataset.classes.split(" ").includes(label) : "further" in item.dataset;
  }
  for (const gallery of all(".gallery")) {
    const shown = all("figure:not([hidden])", gallery).length;
    const total = JSON.parse(gallery.dataset.totals)[label] ?? 0;
    gallery.previousElementSibling.textContent = total ? `Showing ${shown} of ${total.toLocaleString("en")}.` : "None.";
  }
  for (const line of all('svg [id*="-class-"]')) {
    line.classList.toggle("faded", label !== "" && !line.id.endsWith(`-class-${label}`));
  }
  $("slider").value = curves[label].threshold;
  showThreshold();
}

function showThreshold() {
  const curve = curves[$("filter").value];
  const threshold = $("slider").valueAsNumber;
  const place = Math.round(threshold / $("slider").step) - 1;
  const [hits, detections] = [curve.hits[place], curve.detections[place]];
  const share = (part, whole) => (whole ? `${(100 * part / whole).toFixed(1)}%` : "undefined");
  $("threshold").value = threshold;
  $("recall").value = share(hits, curve.objects);
  $("precision").value = share(hits, detections);
  $("tally").value = `${hits} found, ${curve.objects - hits} missed, ${detections - hits} false`;
  $("conf-command").textContent = curve.command + threshold;
}

function enlarge(figure) {
  $("zoom").querySelector("div").replaceChildren(...all("img, figcaption", figure).map((part) => part.cloneNode(true)));
  $("zoom").showModal();
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  button.textContent = await navigator.clipboard?.writeText(command.textContent).then(() => "Copied", () => null) ?? "Press Ctrl-C";
  setTimeout(() => { button.textContent = "Copy"; }, 2000);
}

$("filter").addEventListener("change", showClass);
$("slider").addEventListener("input", showThreshold);
$("zoom").addEventListener("click", () => $("zoom").close());
for (const button of all("figure button")) button.addEventListener("click", () => enlarge(button.parentElement));
for (const button of all(".command button")) button.addEventListener("click", () => copy(button));
window.addEventListener("pageshow", showClass);  // a browser may restore the choice
