// Shows a chart's values for one round at a time, chosen by pointer, touch or keyboard.

const STEPS = {
  ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1,
  PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity,
};
/** The chart that shows a readout, by its id, and the round. It outlasts the chart's redrawing. */
let chosen = null;

const stripsOf = (plot) => [...plot.querySelectorAll(".strip")];
const plotOf = (target) => target?.closest?.(".plot");

function hide() {
  chosen = null;
  document.querySelector(".strip.chosen")?.classList.remove("chosen");
  for (const readout of document.querySelectorAll(".readout")) readout.hidden = true;
}

function show(plot, strip) {
  hide();
  chosen = { id: plot.id, round: Number(strip.dataset.round) };
  strip.classList.add("chosen");
  plot.setAttribute("aria-valuenow", chosen.round);
  plot.setAttribute("aria-valuetext", strip.textContent);
  Object.assign(plot.querySelector(".readout"), { textContent: strip.textContent, hidden: false });
}

/** Returns the place of the chosen round among a chart's strips, or else of the last. */
function placeIn(plot, strips) {
  const round = chosen?.id === plot.id ? chosen.round : Infinity;
  const place = strips.findIndex((strip) => Number(strip.dataset.round) >= round);
  return place < 0 ? strips.length - 1 : place;
}

function step(plot, by = 0) {
  const strips = stripsOf(plot);
  show(plot, strips[Math.max(0, Math.min(placeIn(plot, strips) + by, strips.length - 1))]);
}

function point(event) {
  const plot = plotOf(event.target);
  if (!plot) {
    const isFocused = chosen && chosen.id === document.activeElement.id;
    if (chosen && (event.type === "pointerdown" || !isFocused)) hide();
    return;
  }
  // A finger's events all go to the element that it first touched, so the strip is found by place.
  const strips = stripsOf(plot);
  const under = strips.find((strip) => strip.getBoundingClientRect().right >= event.clientX);
  show(plot, under ?? strips.at(-1));
}

document.addEventListener("pointerdown", point);
document.addEventListener("pointermove", point);
document.addEventListener("focusin", ({ target }) => (plotOf(target) ? step(target) : hide()));
document.addEventListener("keydown", (event) => {
  const plot = plotOf(event.target);
  if (event.key === "Escape") hide();
  if (!plot || !(event.key in STEPS) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  step(plot, STEPS[event.key]);
});
document.addEventListener("refreshed", () => {
  const plot = chosen && document.getElementById(chosen.id);
  if (plot) step(plot);
});
