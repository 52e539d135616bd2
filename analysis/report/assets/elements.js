// The page's state, and its building blocks. Users' text enters the document as text nodes only.

let data = JSON.parse(document.getElementById("data").textContent);
// What the reader chose. It outlives new data.
const view = { hidden: new Set(), drawn: new Map(), sorts: new Map(), focus: null, picked: null };

const $ = (id) => document.getElementById(id);
const column = (key) => data.columns.find((each) => each.key === key);
const withUnit = (label, unit) => (unit ? `${label} (${unit})` : label);
const axisTitle = (key) => withUnit(column(key).label, column(key).unit);
const fixed = (value, places) => (value == null ? "" : value.toFixed(places));
const brief = (value) => (typeof value === "number" ? String(Number(value.toPrecision(3))) : Array.isArray(value) ? `[${value.join(", ")}]` : String(value));
const percent = (share, places = 0) => (share == null ? "" : `${(100 * share).toFixed(places)}%`);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}
const caption = (text) => element("p", { className: "caption" }, text);
const note = (text) => element("p", { className: "note" }, text);
const heading = (text) => element("h3", {}, text);

function fill(id, ...children) {
  $(id).replaceChildren(...children.flat().filter(Boolean));
  $(id).hidden = !$(id).childElementCount;
}

/** The variants that pass the filters, best on validation first. */
function shown() {
  const passes = (variant) => Object.entries(variant.axes).every(([axis, value]) => !view.hidden.has(`${axis}=${value}`));
  return data.order.map((id) => data.variants.find((variant) => variant.id === id)).filter(passes);
}

/** Those whose curves are drawn: the best few, and any that the reader ticks. */
const MOST_CURVES = 8;
function drawn() {
  return shown().filter((variant) => variant.curves).filter((variant, place) => view.drawn.get(variant.id) ?? place < MOST_CURVES);
}

// Okabe and Ito's palette, with its yellow darkened. Past eight variants, dashes and symbols tell them apart.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#9A8F00"];
const DASHES = ["", "7 3", "2 2", "9 3 2 3", "13 3", "4 4", "9 2 2 2 2 2", "2 5", "13 3 5 3"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x", "star", "pentagon"];
function look(variant) {
  const place = data.variants.indexOf(variant);
  const round = Math.floor(place / COLOURS.length) % DASHES.length;
  return { colour: COLOURS[(place + round) % COLOURS.length], dash: DASHES[round], symbol: SYMBOLS[round] };
}

function swatch(variant) {
  const [svg, line] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const attributes = { d: "M0 5H26", stroke: look(variant).colour, "stroke-width": 3, "stroke-dasharray": look(variant).dash || "none" };
  for (const [name, value] of Object.entries(attributes)) line.setAttribute(name, value);
  svg.setAttribute("class", "swatch");
  svg.append(line);
  return svg;
}

/**
 * A table that sorts by any column. A header is a text or [text, unit]. A row is { cells, className }, and a cell
 * is a text or { value, show }. The first `left` columns hold words.
 */
function table(name, header, rows, left = 1) {
  const holder = element("div", { className: "scroll" });
  const valueOf = (cell) => {
    if (typeof cell !== "string") return cell.value;
    return cell === "" ? null : /^[-+]?[\d.]+( |%|$)/.test(cell) ? parseFloat(cell) : cell;
  };
  const draw = () => {
    const [by, direction] = view.sorts.get(name) ?? [];
    const compare = (a, b) => {
      const [x, y] = [a, b].map((row) => valueOf(row.cells[by] ?? ""));
      if (x == null || y == null) return (x == null) - (y == null);
      return direction * (typeof x === "number" && typeof y === "number" ? x - y : String(x).localeCompare(String(y)));
    };
    const side = (place) => (place < left ? "left" : "");
    const head = header.map((each, place) => {
      const [text, unit] = [each].flat();
      const sort = () => { view.sorts.set(name, [place, by === place ? -direction : 1]); draw(); holder.querySelectorAll("th")[place].focus(); };
      const properties = { className: side(place), tabIndex: 0, onclick: sort, onkeydown: (event) => event.key === "Enter" && sort() };
      const ariaSort = by === place ? (direction > 0 ? "ascending" : "descending") : null;
      return element("th", { ...properties, ariaSort }, element("span", {}, text), unit ? element("small", {}, unit) : null);
    });
    const body = (by === undefined ? rows : [...rows].sort(compare)).map((row) =>
      element("tr", { className: row.className ?? "" }, row.cells.map((cell, place) => element("td", { className: side(place) }, cell.show ?? cell))));
    holder.replaceChildren(element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body)));
  };
  draw();
  return holder;
}

const printed = (name, each) => [table(name, each.header, each.rows.map((cells) => ({ cells })), each.left), caption(each.caption)];
const numeric = (value, show) => ({ value, show });
const named = (variant, ...after) => ({ value: variant.label, show: [swatch(variant), variant.label, ...after] });
