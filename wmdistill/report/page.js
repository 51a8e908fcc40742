"use strict";
// Text from the data reaches the page only as text nodes.
const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const PALETTE = ["#2b6cb0", "#d6336c", "#2f9e6e", "#e8590c", "#7048e8"];
const NAMES = [...new Set(content.charts.flatMap(({ lines }) => lines.map(([name]) => name)))];
const SIDE = 900; // pixels
const VIEW = 80; // m

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const element = document.createElementNS(drawn ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(text);
  return parent.appendChild(element);
}

function axis(values, from, to) {
  const known = values.filter((value) => value !== null);
  const low = Math.min(...known);
  const span = Math.max(...known) - low || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const gap = [1, 2, 5, 10].map((n) => n * power).find((size) => span / size <= 5);
  const ticks = [];
  for (let n = Math.ceil(low / gap); n * gap <= low + span; n++) ticks.push(+(n * gap).toPrecision(6));
  return { ticks, place: (value) => from + ((value - low) / span) * (to - from) };
}

function drawChart({ title, x_label, lines }) {
  const figure = add(byId("charts"), "figure");
  const legend = add(add(figure, "figcaption", {}, title), "div", {});
  const svg = add(figure, "svg", { viewBox: "0 0 360 220", role: "img", "aria-label": title });
  const across = axis(lines.flatMap(([, x]) => x), 44, 345);
  const up = axis(lines.flatMap(([, , y, band]) => [...y, ...(band ?? []).flat()]), 185, 10);
  for (const tick of up.ticks) {
    add(svg, "path", { d: `M44 ${up.place(tick)}H345`, stroke: "#e9ecef" });
    add(svg, "text", { x: 40, y: up.place(tick) + 4, "text-anchor": "end" }, tick);
  }
  for (const tick of across.ticks) add(svg, "text", { x: across.place(tick), y: 200, "text-anchor": "middle" }, tick);
  add(svg, "text", { x: 195, y: 216, "text-anchor": "middle" }, x_label);
  lines.forEach(([name, x, y, band]) => {
    const colour = PALETTE[NAMES.indexOf(name) % PALETTE.length];
    const points = (values) => values.flatMap((v, at) => (v === null ? [] : [[across.place(x[at]), up.place(v)]]));
    add(legend, "span", { style: `color: ${colour}` }, name);
    if (band) {
      const outline = [...points(band.map(([low]) => low)), ...points(band.map(([, high]) => high)).reverse()];
      add(svg, "polygon", { points: outline.join(" "), fill: colour, opacity: 0.15 });
    }
    add(svg, "polyline", { points: points(y).join(" "), fill: "none", stroke: colour, "stroke-width": 1.5 });
    if (y.length <= 20) for (const [cx, cy] of points(y)) add(svg, "circle", { cx, cy, r: 2.5, fill: colour });
  });
}

function stroke(pen, colour, width, paths) {
  pen.beginPath();
  for (const path of paths) path.forEach(([x, y], at) => (at ? pen.lineTo(x, y) : pen.moveTo(x, y)));
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

function oval(pen, colour, x, y, along, across) {
  pen.beginPath();
  pen.ellipse(x, y, along, across, 0, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: colour }).fill();
}

function inFrameOf(pen, [x, y, heading], draw) {
  pen.save();
  pen.translate(x, y);
  pen.rotate(heading);
  draw();
  pen.restore();
}

function drawPlans(pen, shot, step) {
  shot.hypotheses?.[step].forEach((points, number) => {
    const odds = shot.odds[step][number];
    for (const point of points) oval(pen, `rgba(232, 89, 12, ${0.04 + 0.25 * odds})`, ...point);
    stroke(pen, `rgba(232, 89, 12, ${0.3 + 0.7 * odds})`, 0.1 + 0.25 * odds, [[[0, 0], ...points]]);
  });
  if (!shot.plan) return;
  const [x, y] = shot.anchor[step];
  const cross = [[[x - 0.8, y - 0.8], [x + 0.8, y + 0.8]], [[x - 0.8, y + 0.8], [x + 0.8, y - 0.8]]];
  stroke(pen, "#2f9e6e", 0.2, [[[0, 0], ...shot.plan[step]], ...cross]);
}

function drawShot(pen, film, shot, step) {
  const car = shot.poses[step][film.car];
  const scale = SIDE / VIEW;
  const bearing = shot.poses[0][film.car][2];
  pen.reset();
  // The car begins facing up, with more room ahead of it than behind.
  pen.setTransform(scale, 0, 0, -scale, SIDE / 2, SIDE * 0.65);
  pen.rotate(Math.PI / 2 - bearing);
  pen.translate(-car[0], -car[1]);
  for (const [colour, width, segments] of film.map) {
    stroke(pen, colour, 0.2 * width, segments.map((ends) => [ends.slice(0, 2), ends.slice(2)]));
  }
  film.lights.forEach(([x, y], n) => oval(pen, content.signal_colours[shot.signals[step][n]], x, y, 0.6, 0.6));
  stroke(pen, film.colours[film.car], 0.15, [shot.poses.slice(0, step + 1).map((poses) => poses[film.car])]);
  shot.poses[step].forEach((pose, agent) => {
    if (pose[0] === null) return;
    const [length, width] = film.sizes[agent];
    pen.fillStyle = agent === film.car && shot.failed[step] ? content.failed_colour : film.colours[agent];
    inFrameOf(pen, pose, () => pen.fillRect(-length / 2, -width / 2, length, width));
  });
  inFrameOf(pen, car, () => drawPlans(pen, shot, step));
}

const chosen = () => content.films[byId("episode").selectedIndex];
let timer = null;

function showStep() {
  const film = chosen();
  const step = byId("step").valueAsNumber;
  byId("time").value = `${((film.first_step + step) / 10).toFixed(1)} s`;
  document.querySelectorAll("canvas").forEach((canvas, n) => drawShot(canvas.getContext("2d"), film, film.shots[n], step));
}

function showFilm() {
  const { shots, first_step } = chosen();
  byId("shots").replaceChildren();
  for (const { title, failed } of shots) {
    const figure = add(byId("shots"), "figure");
    const when = ((first_step + failed.indexOf(true)) / 10).toFixed(1);
    add(figure, "figcaption", {}, failed.includes(true) ? `${title}: fails at ${when} s` : title);
    add(figure, "canvas", { width: SIDE, height: SIDE });
  }
  for (const part of ["hypotheses", "plan"]) byId(`${part}-key`).hidden = !shots.some((shot) => shot[part]);
  Object.assign(byId("step"), { max: shots[0].poses.length - 1, value: 0 });
  showStep();
}

function advance() {
  const slider = byId("step");
  slider.value = (slider.valueAsNumber + 1) % (+slider.max + 1);
  showStep();
}

function play(on) {
  clearInterval(timer);
  timer = on ? setInterval(advance, 100) : null;
  byId("play").textContent = on ? "Pause" : "Play";
}

content.charts.forEach(drawChart);
for (const film of content.films) add(byId("episode"), "option", {}, film.title);
byId("episode").onchange = showFilm;
byId("play").onclick = () => play(!timer);
byId("step").oninput = () => {
  play(false);
  showStep();
};
if (content.films.length) {
  byId("films").hidden = false;
  showFilm();
}
