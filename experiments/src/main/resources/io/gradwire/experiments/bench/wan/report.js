"use strict";
// Text from the sweep goes only to textContent or onto a canvas, and is never parsed as markup.

const byId = (id) => document.getElementById(id);
const sweep = JSON.parse(byId("data").textContent);
const distinct = (values) => [...new Set(values)];
const axis = (key) => distinct(sweep.cells.map((cell) => cell[key]));
const specs = axis("spec");
const done = sweep.cells.filter((cell) => cell.status === "done");

// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const SHAPES = ["circle", "rect", "triangle", "rectRot", "star"];
const DASHES = [[], [6, 4], [2, 3], [10, 3, 2, 3]];
const LABEL_CHARS = 44;
const SETTLING_STEPS = 20;

const fixed = (value, digits) =>
  value == null
    ? "–"
    : value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const rounded = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const milliseconds = (value) => (value < 1000 ? `${rounded(value)} ms` : `${rounded(value / 1000)} s`);
const percent = (value) => `${rounded(value)}%`;

function scaled(value, base, units) {
  let power = 0;
  while (power < units.length - 1 && value >= base ** (power + 1)) power++;
  return `${rounded(value / base ** power)} ${units[power]}`;
}
const bytes = (value) => scaled(value, 1000, ["B", "kB", "MB", "GB", "TB"]);
const size = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB"]);

/** Keeps both ends, since long specs tend to differ in their last option. */
function shortened(text, most = LABEL_CHARS) {
  const chars = [...text];
  const half = Math.floor(most / 2);
  return chars.length <= most ? text : `${chars.slice(0, half).join("")}…${chars.slice(1 - half).join("")}`;
}

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

const nameOf = (cell) => `${cell.kind}, ${cell.workers} workers, ${cell.link}, ${cell.spec}`;
const ofKind = (cells, kind) => cells.filter((cell) => cell.kind === kind);

function showHeader() {
  document.title = byId("name").textContent = sweep.name;
  const across = (key) => distinct(done.map((cell) => cell[key]));
  const runs = ofKind(done, "train").map((cell) => cell.results[0]);
  const seconds = done.reduce((sum, cell) => sum + cell.cell_seconds, 0);
  const facts = [
    ["Task", sweep.task ? [sweep.task] : []],
    ["Machine", across("machine")],
    ["JDK", across("jdk")],
    ["gradwire", across("version")],
    ["Kernels", distinct(runs.map((run) => run.kernels))],
    ["Cells", [`${done.length} of ${sweep.cells.length} done in ${fixed(seconds / 60, 1)} minutes, on emulated links`]],
    ["Last result", across("finished").sort().slice(-1)],
  ];
  for (const [term, values] of facts.filter(([, values]) => values.length > 0)) {
    add(byId("facts"), "dt", term);
    add(byId("facts"), "dd", values.join("; "));
  }

  const note = (text) => add(byId("notes"), "li", text);
  for (const cell of sweep.cells.filter((cell) => cell.status === "failed")) {
    note(`Failed: ${nameOf(cell)}: ${cell.error}`).className = "failed";
  }
  if (done.length < sweep.cells.length) {
    note("This sweep is not complete. The same command runs the cells that are missing.");
  }
  if (["machine", "jdk", "version"].some((key) => across(key).length > 1)) {
    note("The cells did not all run on the same machine, JDK and version. The CSV files say which ran where.");
  }
  const crowded = distinct(done.filter((cell) => cell.workers > cell.cores).map((cell) => cell.workers));
  if (crowded.length > 0) {
    note(`With ${crowded.join(" or ")} workers there were more workers than cores, so those steps also waited for a core.`);
  }
  const short = runs.filter((run) => run.steps < sweep.steps).length;
  if (short > 0) {
    note(`${short} of ${runs.length} runs stopped before step ${sweep.steps}, since their bytes would have taken longer than --budget. Compare accuracy at equal time or bytes, not at the end.`);
  }
  const cold = runs.filter((run) => run.measured_after < SETTLING_STEPS).length;
  if (cold > 0) {
    note(`${cold} of ${runs.length} runs were timed within their first ${SETTLING_STEPS} steps, while the JVM was still compiling. Their steps may be slower than those of a long run.`);
  }
}

function showTable(id, head, rows) {
  const first = add(add(byId(id), "thead"), "tr");
  ["Workers", "Link", "Spec", ...head].forEach((text) => add(first, "th", text));
  const body = add(byId(id), "tbody");
  for (const [cell, figures] of rows) {
    const row = add(body, "tr");
    const rest = cell.status === "done" ? figures() : head.map((_, i) => (i === 0 ? cell.status : ""));
    add(row, "td", cell.workers);
    for (const text of [cell.link, cell.spec]) {
      const field = add(row, "td");
      for (const option of text.split(/(?<=,)/)) {
        field.append(option, document.createElement("wbr"));
      }
    }
    rest.forEach((text) => add(row, "td", text));
  }
}

function showTables() {
  showTable(
    "runs",
    ["Steps", "Seconds", "Steps timed", "Step, ms", "Bytes a step", "Fewer than dense", "Accuracy", "Loss"],
    ofKind(sweep.cells, "train").map((cell) => [
      cell,
      (run = cell.results[0]) => [
        fixed(run.steps, 0),
        fixed(run.curve.at(-1).seconds, 1),
        fixed(run.measured_steps, 0),
        fixed(run.step_ms, 1),
        fixed(run.bytes_per_step, 0),
        `${fixed(run.ratio, 1)}×`,
        `${fixed(100 * run.test_accuracy, 1)}%`,
        fixed(run.test_loss, 3),
      ],
    ]),
  );
  const sizes = ofKind(done, "allreduce")[0]?.results.map((call) => size(call.bytes)) ?? ["Time"];
  showTable(
    "calls",
    sizes,
    ofKind(sweep.cells, "allreduce").map((cell) => [cell, () => cell.results.map((call) => fixed(call.time_us / 1000, 1))]),
  );
}

/** Replaces a figure's chart. */
function draw(id, scope, config) {
  const canvas = byId(id);
  const figure = canvas.closest("figure");
  const empty = config.data.datasets.every((set) => set.data.length === 0);
  const subject = figure.querySelector("h2").textContent;
  figure.querySelector(".scope").textContent = empty ? `${scope}: no results yet` : scope;
  canvas.setAttribute("aria-label", `${subject}, ${scope}. The tables below hold the figures.`);
  Chart.getChart(canvas)?.destroy();
  if (!empty) new Chart(canvas, config);
}

/** The ticks of a logarithmic axis that enclose some values: 1, 2 and 5 of each decade if they fit. */
function decades(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const steps = most / least > 300 ? [1] : [1, 2, 5];
  const all = [];
  for (let power = Math.floor(Math.log10(least)) - 1; power <= Math.log10(most) + 1; power++) {
    all.push(...steps.map((step) => step * 10 ** power));
  }
  return all.slice(all.findLastIndex((tick) => tick < least), all.findIndex((tick) => tick > most) + 1);
}

/** `type` is "linear", "decades", or "values" for a logarithmic axis with ticks where the points are. */
function scale({ title, type, format }, values) {
  const common = { title: { display: true, text: title }, ticks: { callback: format } };
  if (type === "linear" || values.length === 0) {
    return { ...common, type: "linear", beginAtZero: true };
  }
  const ticks = type === "values" ? distinct(values).sort((a, b) => a - b) : decades(values);
  const margin = type === "values" ? 1.2 : 1;
  return {
    ...common,
    type: "logarithmic",
    min: ticks[0] / margin,
    max: ticks.at(-1) * margin,
    afterBuildTicks: (built) => (built.ticks = ticks.map((value) => ({ value }))),
  };
}

/** A spec has the same colour in every plot. */
function series(spec, points, suffix = "", dash = 0) {
  const index = specs.indexOf(spec);
  const colour = COLOURS[index % COLOURS.length];
  return {
    label: shortened(spec) + suffix,
    data: points.filter((point) => point.x > 0 && point.y != null).sort((a, b) => a.x - b.x),
    borderColor: colour,
    backgroundColor: colour,
    borderWidth: 2,
    borderDash: DASHES[dash % DASHES.length],
    pointStyle: SHAPES[(index + dash) % SHAPES.length],
    pointRadius: 4,
    pointHoverRadius: 6,
    showLine: true,
    clip: false,
  };
}

function drawLines(id, scope, datasets, x, y) {
  const points = datasets.flatMap((set) => set.data);
  const label = ({ dataset, raw }) => [dataset.label, `${x.format(raw.x)}: ${y.format(raw.y)}`];
  draw(id, scope, {
    type: "scatter",
    data: { datasets },
    options: {
      scales: { x: scale(x, points.map((point) => point.x)), y: scale(y, points.map((point) => point.y)) },
      plugins: {
        legend: { labels: { usePointStyle: true, boxHeight: 8, padding: 16 } },
        tooltip: { callbacks: { title: ([item]) => item.raw.note, label } },
      },
    },
  });
}

/** A line joins only links that differ in nothing but their rate. */
function drawBandwidth(scope, runs) {
  const delayOf = (cell) => `${cell.rtt_ms}${cell.jitter_ms > 0 ? ` ± ${cell.jitter_ms}` : ""} ms`;
  const delays = distinct(sweep.cells.map(delayOf));
  const lines = specs.flatMap((spec) =>
    delays.map((delay, index) =>
      series(
        spec,
        runs
          .filter((cell) => cell.spec === spec && delayOf(cell) === delay)
          .map((cell) => ({ x: cell.mbit, y: cell.results[0].step_ms, note: cell.link })),
        delays.length > 1 ? ` at ${delay}` : "",
        index,
      ),
    ),
  );
  drawLines(
    "bandwidth",
    delays.length > 1 ? scope : `${scope}, round trip ${delays[0]}`,
    lines.filter((line) => line.data.length > 0),
    { title: "Bandwidth of the slower direction", type: "values", format: (mbit) => scaled(mbit * 1000, 1000, ["kbit/s", "Mbit/s", "Gbit/s"]) },
    { title: "A step", type: "decades", format: milliseconds },
  );
}

function drawShares(scope, cells) {
  const runs = cells.map((cell) => cell.results[0]);
  const inline = (key) => (run) => (run.wait_ms == null ? run[key] : 0);
  const parts = [
    ["compute", "#8d99a8", (run) => run.compute_ms],
    ["encode", "#f0c24b", inline("encode_ms")],
    ["wire", "#3d3a7a", inline("wire_ms")],
    ["decode", "#7fcdbb", inline("decode_ms")],
    ["wait for the exchange behind", "#a89ee0", (run) => run.wait_ms ?? 0],
  ];
  const datasets = parts.map(([label, backgroundColor, time]) => ({
    label,
    backgroundColor,
    maxBarThickness: 44,
    times: runs.map(time),
    data: runs.map((run) => (100 * time(run)) / run.step_ms),
  }));
  const label = ({ dataset, dataIndex, raw }) => `${dataset.label}: ${milliseconds(dataset.times[dataIndex])}, ${percent(raw)}`;
  byId("shares").parentElement.style.minHeight = `${100 + 36 * runs.length}px`;
  draw("shares", scope, {
    type: "bar",
    data: { labels: cells.map((cell, i) => [shortened(cell.spec, 26), milliseconds(runs[i].step_ms)]), datasets },
    options: {
      indexAxis: "y",
      scales: {
        x: { stacked: true, min: 0, max: 100, title: { display: true, text: "Share of a step" }, ticks: { callback: percent } },
        y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false } },
      },
      plugins: {
        legend: { labels: { boxWidth: 12 } },
        tooltip: { callbacks: { title: ([item]) => shortened(cells[item.dataIndex].spec), label } },
      },
    },
  });
}

function drawCurves(id, scope, runs, key, x) {
  const pointOf = (point) => ({ x: point[key], y: 100 * point.test_accuracy, note: `step ${point.step}` });
  const lines = runs.map((cell) => series(cell.spec, cell.results[0].curve.map(pointOf)));
  drawLines(id, scope, lines, x, { title: "Test accuracy", type: "linear", format: percent });
}

function drawSizes(scope, cells) {
  const pointOf = (call) => ({ x: call.bytes, y: call.time_us / 1000, note: `${bytes(call.wire_bytes)} sent` });
  drawLines(
    "sizes",
    scope,
    cells.map((cell) => series(cell.spec, cell.results.map(pointOf))),
    { title: "Tensor in fp32", type: "values", format: size },
    { title: "A call", type: "decades", format: milliseconds },
  );
}

/** Not every number of workers runs on every link. */
function narrowLinks() {
  const workers = Number(new FormData(byId("choices")).get("workers"));
  const inputs = [...byId("link").elements];
  for (const input of inputs) {
    input.disabled = !sweep.cells.some((cell) => cell.workers === workers && cell.link === input.value);
  }
  const open = inputs.filter((input) => !input.disabled);
  (open.find((input) => input.checked) ?? open[0]).checked = true;
}

function drawAll() {
  narrowLinks();
  const chosen = new FormData(byId("choices"));
  const group = done.filter((cell) => String(cell.workers) === chosen.get("workers"));
  const linked = group.filter((cell) => cell.link === chosen.get("link"));
  const workers = `${chosen.get("workers")} workers`;
  const scope = `${workers}, link ${chosen.get("link")}`;
  const runs = ofKind(linked, "train");
  drawBandwidth(workers, ofKind(group, "train"));
  drawShares(scope, runs);
  drawCurves("time", scope, runs, "seconds", { title: "Training time", type: "linear", format: (value) => `${rounded(value)} s` });
  drawCurves("bytes", scope, runs, "bytes", { title: "Sent by a worker", type: "decades", format: bytes });
  drawSizes(scope, ofKind(linked, "allreduce"));
}

/** Starts on the value that `pick` takes of those with results. */
function offer(key, pick) {
  const measured = distinct(done.map((cell) => cell[key]));
  const first = pick(measured.length > 0 ? measured : axis(key));
  for (const value of axis(key)) {
    const label = add(byId(key), "label");
    Object.assign(add(label, "input"), { type: "radio", name: key, value, checked: value === first });
    label.append(` ${value}`);
  }
}

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#39434f", borderColor: "#e8ecf0" });
Object.assign(Chart.defaults.font, { family: "system-ui, sans-serif", size: 13 });
for (const kind of ["train", "allreduce"]) {
  document.querySelectorAll(`.${kind}`).forEach((part) => (part.hidden = !axis("kind").includes(kind)));
}
showHeader();
showTables();
offer("workers", (values) => values[0]);
offer("link", (values) => values[Math.floor((values.length - 1) / 2)]);
byId("choices").addEventListener("change", drawAll);
drawAll();
