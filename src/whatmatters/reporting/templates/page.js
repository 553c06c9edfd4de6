// Exact values from any curve or named dot, by pointer, touch or keyboard. The page is whole without this.
const cursor = document.createElement("i");
const reading = document.createElement("p");
cursor.className = "cursor";
reading.className = "reading";
const hide = () => { cursor.remove(); reading.remove(); };

for (const plot of document.querySelectorAll("[data-readout]")) {
  const [places, texts] = JSON.parse(plot.dataset.readout);
  if (!texts.length) continue;
  const last = texts.length - 1;
  let point = 0;
  const choose = wanted => {
    point = Math.max(0, Math.min(last, wanted));
    plot.ariaValueNow = point;
    plot.ariaValueText = texts[point];
  };
  const show = wanted => {
    choose(wanted);
    const [at, down] = [places[point]].flat();
    cursor.style.cssText = `--at:${at}%;--down:${down}%`;
    reading.textContent = plot.dataset.name + " " + texts[point];
    reading.style.top = plot.offsetTop - 4 + "px";
    plot.append(cursor);
    plot.closest("figure").append(reading);
  };
  Object.assign(plot, { tabIndex: 0, role: "slider", ariaLabel: plot.dataset.name, ariaValueMax: last });
  choose(0);
  plot.onpointerdown = plot.onpointermove = event => {
    const box = plot.getBoundingClientRect();
    const off = (x, y) => [box.x + x * box.width / 100 - event.x, box.y + y * box.height / 100 - event.y];
    const distances = places.map(place =>
      Array.isArray(place) ? Math.hypot(...off(...place)) : Math.abs(off(place, place)[plot.matches(".up") ? 0 : 1]));
    show(distances.indexOf(Math.min(...distances)));
  };
  plot.onpointerleave = event => { if (event.pointerType === "mouse") hide(); };
  plot.onfocus = () => show(point);
  plot.onblur = () => { if (plot.contains(cursor)) hide(); };
  plot.onkeydown = event => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -last, End: last }[event.key];
    if (event.key === "Escape") hide();
    if (step === undefined) return;
    event.preventDefault();
    show(point + step);
  };
}

// Not every browser can open these for printing from the style sheet.
onbeforeprint = () => {
  const closed = document.querySelectorAll("details:not([open], .extra)");
  closed.forEach(one => one.open = true);
  onafterprint = () => closed.forEach(one => one.open = false);
};
for (const hint of document.querySelectorAll(".on-screen")) hint.hidden = false;
