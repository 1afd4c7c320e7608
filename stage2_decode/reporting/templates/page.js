"use strict";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // as text, never as markup
  return made;
}

// Each menu offers what is left by the menus before it. Calls `show` with the item that they pick.
function menus(form, items, show) {
  const update = () => {
    let left = items;
    for (const menu of form.querySelectorAll("select")) {
      const [before, values] = [menu.value, [...new Set(left.map((item) => item[menu.name]))]];
      menu.replaceChildren(...values.map((value) => new Option(value, value, false, value === before)));
      left = left.filter((item) => item[menu.name] === menu.value);
    }
    show(left[0]);
  };
  for (const menu of form.querySelectorAll("select")) menu.addEventListener("change", update);
  update();
}

const payload = (form) => JSON.parse(form.querySelector("script").textContent);
const fill = (form, rows) => form.querySelector("tbody").replaceChildren(...rows.map((row) => element("tr", {}, ...row)));

for (const form of document.querySelectorAll("form.sliders")) {
  const { data, grids } = payload(form);
  const moved = new Map(); // a slider keeps its value when the decoder changes
  const contrastive = grids.filter((grid) => grid.axes.length > 1);
  menus(form, [...contrastive, ...grids], (grid) => {
    const sliders = grid.axes.map(({ name, values, start }) => {
      const input = element("input", { type: "range", name, min: 0, max: values.length - 1 });
      input.value = values.includes(moved.get(name)) ? values.indexOf(moved.get(name)) : start;
      input.addEventListener("input", () => {
        moved.set(name, values[input.value]);
        show();
      });
      return { name, values, input, output: element("output", {}) };
    });
    const show = () => {
      let [place, command] = [0, grid.command];
      for (const { name, values, input, output } of sliders) {
        place = place * values.length + input.valueAsNumber;
        output.value = input.ariaValueText = values[input.value];
        command += ` --${name} ${output.value}`;
      }
      const cell = (text) => element("td", { className: "number" }, text.replace("-", "\u2212"));
      fill(form, data.map((name, i) => [element("td", {}, name), ...grid.cells[i][place].split(" ").map(cell)]));
      form.querySelector("code").textContent = command;
    };
    const labels = sliders.map(({ name, input, output }) => element("label", {}, name, input, output));
    form.querySelector(".axes").replaceChildren(...labels);
    show();
  });
}

for (const form of document.querySelectorAll("form.changes")) {
  menus(form, payload(form), ({ rows, count }) => {
    fill(form, rows.map((row) => row.map((text) => element("td", {}, text))));
    const total = `${count.toLocaleString("en")} question${count === 1 ? "" : "s"}`;
    form.querySelector("output").value = rows.length < count ? `The first ${rows.length} of ${total}` : total;
  });
}
