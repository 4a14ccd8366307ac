const filter = document.getElementById("filter");

function showClass() {
  const label = filter.value;
  for (const item of document.querySelectorAll("[data-classes]")) {
    item.hidden = label ? !item.dataset.classes.split(" ").includes(label) : "further" in item.dataset;
  }
  for (const gallery of document.querySelectorAll(".gallery")) {
    gallery.querySelector(".none").hidden = gallery.querySelector("figure:not([hidden])") !== null;
  }
  for (const line of document.querySelectorAll('svg [id*="-class-"]')) {
    line.classList.toggle("faded", label !== "" && !line.id.endsWith(`-class-${label}`));
  }
}

filter.addEventListener("change", showClass);
window.addEventListener("pageshow", showClass); // a browser may restore the choice
