// Plotly figures in one style. They are drawn one at a time, so the page answers at once.

/** Plotly reads tags and %{...} in any text. */
const inert = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const GREY = "#7b8590";
const waiting = new Map();

function drawNext() {
  if (!window.Plotly) return setTimeout(drawNext, 20); // it loads last, so that the tables need not wait for it
  const [id, draw] = waiting.entries().next().value;
  try { draw(); } finally {
    waiting.delete(id);
    if (waiting.size) setTimeout(drawNext); else document.body.dataset.ready = "";
  }
}

/** Fill a <figure>, or hide it if there are no traces. `x` and `y` are axes, each with a `title`. */
function plot(id, { title, text, traces, x = {}, y = {}, height = 380, layout = {}, onClick }) {
  const figure = $(id);
  figure.hidden = !traces.length;
  if (!figure.firstChild) figure.append(heading(""), element("div"), caption(""));
  const [head, area, foot] = figure.children;
  [head.textContent, foot.textContent, area.style.height] = [title, text ?? "", `${height}px`];
  const axis = (each) => ({ gridcolor: "#edf0f3", linecolor: "#b9c2cb", showline: true, ticks: "outside", ticklen: 4, tickcolor: "#b9c2cb", zeroline: false, automargin: true, ...each, title: { text: inert(each.title ?? ""), standoff: 8, font: { size: 13 } } });
  const whole = {
    height, xaxis: axis(x), yaxis: axis(y), margin: { l: 10, r: 15, t: 25, b: 10 }, hovermode: "closest",
    font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 13, color: "#1d232a" }, hoverlabel: { namelength: -1 },
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", traceorder: "normal" }, uirevision: `${view.focus} ${traces.length}`, ...layout,
  };
  const config = {
    responsive: true, displaylogo: false, toImageButtonOptions: { format: "svg", filename: id },
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  };
  if (!waiting.size) setTimeout(drawNext);
  delete document.body.dataset.ready;
  waiting.set(id, () => {
    if (figure.hidden || !area.offsetWidth) return Plotly.purge(area);
    Plotly.react(area, traces, { ...whole, width: area.offsetWidth }, config);
    area.removeAllListeners("plotly_click");
    if (onClick) area.on("plotly_click", (event) => onClick(event.points[0]));
  });
}
const hide = (...ids) => ids.forEach((id) => plot(id, { title: "", traces: [] }));

function line(variant, x, y, more = {}) {
  const { colour, dash } = look(variant);
  const style = { color: colour, width: 2.2, dash: dash ? dash.split(" ").map((length) => `${length}px`).join(",") : "solid" };
  return { x, y, mode: "lines", name: inert(variant.label), legendgroup: variant.id, line: style, marker: marker(variant, 6), ...more };
}
const marker = (variant, size = 10) => ({ color: look(variant).colour, symbol: look(variant).symbol, size });
const reference = (name, x, y, dash = "dash") => ({ x, y, name: inert(name), mode: "lines", line: { color: GREY, width: 1.3, dash }, hoverinfo: "skip" });

/** A category axis with the first variant on top. Ids are the categories, as labels may look like numbers. */
const variantAxis = (variants) => ({
  type: "category", categoryarray: variants.map((each) => each.id), range: [variants.length - 0.5, -0.5],
  tickvals: variants.map((each) => each.id), ticktext: variants.map((each) => inert(each.label)),
});
