"use strict";
// Text from the sweep goes only to textContent or onto a canvas, and is never parsed as markup.

const { rows } = JSON.parse(document.getElementById("data").textContent);
const specs = [...new Set(rows.map((row) => row.spec))];
const append = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);

for (const title of new Set(rows.map((row) => row.title))) {
  const own = rows.filter((row) => row.title === title);
  const figure = append(document.querySelector("main"), "figure");
  append(figure, "h2", { textContent: title });
  const canvas = append(append(figure, "div", { className: "plot" }), "canvas", { role: "img", ariaLabel: title });
  append(figure, "figcaption", {
    textContent: `The learning rate is ${own[0].learning_rate}. Each point is a seed; lower and further right is better.`,
  });
  const datasets = own.map((row) => ({
    label: row.loss == null ? `${row.spec} (diverged)` : row.spec,
    data: row.gaps.map((gap) => ({ x: row.saving, y: gap })),
    backgroundColor: `hsl(${(137 * specs.indexOf(row.spec)) % 360} 65% 42%)`,
    pointRadius: 5,
  }));
  const scales = {
    x: { type: "logarithmic", title: { display: true, text: "Times fewer bytes in a step" } },
    y: { title: { display: true, text: `Behind dense training, in ${own[0].gap_unit}` } },
  };
  new Chart(canvas, { type: "scatter", data: { datasets }, options: { scales, animation: false, maintainAspectRatio: false } });
}
