// The page's state, and its building blocks. Users' text enters the document as text nodes only.

let data = JSON.parse(document.getElementById("data").textContent);
// What the reader chose. It outlives new data, and `remember` keeps some of it over a reload.
const view = {
  hidden: new Set(history.state?.hidden), focus: history.state?.focus, theme: history.state?.theme,
  drawn: new Map(), sorts: new Map(), lengths: new Map(), starts: new Map(), opened: new Set(), picked: null, finding: null,
};
const remember = () => history.replaceState({ hidden: [...view.hidden], focus: view.focus, theme: view.theme }, "");

const $ = (id) => document.getElementById(id);
const isLive = "live" in document.body.dataset;
const isNarrow = () => innerWidth <= 700;
const column = (key) => data.columns.find((each) => each.key === key);
function withUnit(label, unit) {
  if (!unit) return label;
  return unit.includes("(") ? `${label}, ${unit}` : `${label} (${unit})`;
}
const axisTitle = (key) => withUnit(column(key).label, column(key).unit);
const fixed = (value, places) => (value == null ? "" : value.toFixed(places));
const percent = (share, places = 0) => (share == null ? "" : `${(100 * share).toFixed(places)}%`);
const thousands = (number) => number.toLocaleString("en");

/** Three figures, but never fewer than those before the point. */
function brief(value) {
  if (typeof value !== "number") return Array.isArray(value) ? `[${value.join(", ")}]` : String(value);
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** `key` names a control, so that it has the focus again when it is drawn anew. */
function element(tag, { key, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (key) made.dataset.key = key;
  made.append(...children.flat(2).filter((child) => child != null && child !== false));
  return made;
}
const caption = (text) => element("p", { className: "caption" }, text);
const note = (text) => element("p", { className: "note" }, text);
const heading = (text) => element("h3", {}, text);
const smallButton = (text, key, onclick) => element("button", { className: "small", key, onclick }, text);

function folded(key, summary, ...children) {
  const onclick = () => view.opened.delete(key) || view.opened.add(key);
  return element("details", { open: view.opened.has(key) }, element("summary", { key, onclick }, summary), ...children);
}

function fill(id, ...children) {
  $(id).replaceChildren(...children.flat(2).filter(Boolean));
  $(id).hidden = !$(id).childElementCount;
  delete $(id).dataset.absent;
}

/** Hide a panel. Its section then says why. */
function absent(id, title, why) {
  $(id).hidden = true;
  $(id).dataset.absent = `${title} (${why})`;
}

/** New options would close a list that the reader has open. */
function offer(id, options, chosen) {
  if ($(id).dataset.options !== JSON.stringify(options)) {
    $(id).dataset.options = JSON.stringify(options);
    $(id).replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
  }
  $(id).value = chosen;
}

/** The variant that a panel is about, if it is about one. Saved files name it. */
const ownerOf = (panel) => panel.closest("[data-of]")?.dataset.of;

function save(name, address) {
  element("a", { href: address, download: name.replace(/[^\p{L}\p{N}.]+/gu, "-").toLowerCase() }).click();
}

/** The glossary's terms that these texts use, each with its meaning. */
function termsIn(texts) {
  const words = ` ${texts.join(" ").toLowerCase().replace(/[(),:]|'s\b/g, " ")} `;
  return Object.entries(data.terms).filter(([term]) => words.includes(` ${term.toLowerCase()} `));
}
const termList = (terms) => element("ul", { className: "terms" }, terms.map(([term, meaning]) => element("li", {}, element("b", {}, term), `: ${meaning}.`)));

/** A filter counts only while its chip is there to undo it. */
const isOff = (axis, value) => view.hidden.has(`${axis}=${value}`) && Boolean(data.axes[axis]?.includes(value));

/** The variants that pass the filters, best on validation first. */
function shown() {
  const passes = (variant) => !Object.entries(variant.axes).some(([axis, value]) => isOff(axis, value));
  return data.order.map((id) => data.variants.find((variant) => variant.id === id)).filter(passes);
}

/** Those whose curves are drawn: the best few, and any that the reader ticks. */
const MOST_CURVES = 8;
function drawn() {
  return shown().filter((variant) => variant.curves).filter((variant, place) => view.drawn.get(variant.id) ?? place < MOST_CURVES);
}

// Dashes and symbols help past the first eight.
const COLOURS = data.colours;
const DASHES = ["", "7 3", "2 2", "9 3 2 3", "13 3", "4 4", "9 2 2 2 2 2", "2 5", "13 3 5 3"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x", "star", "pentagon"];
function look(variant) {
  const place = data.variants.indexOf(variant);
  const round = Math.floor(place / 8) % DASHES.length;
  return { colour: COLOURS[place % COLOURS.length], dash: DASHES[round], symbol: SYMBOLS[round] };
}

function swatch(variant) {
  const [svg, line] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const attributes = { d: "M0 5H26", stroke: look(variant).colour, "stroke-width": 3, "stroke-dasharray": look(variant).dash || "none" };
  for (const [name, value] of Object.entries(attributes)) line.setAttribute(name, value);
  svg.setAttribute("class", "swatch");
  svg.append(line);
  return svg;
}
