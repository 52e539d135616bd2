// Plotly figures in one style. They are drawn one at a time, so the page answers at once.

/** Plotly reads tags and %{...} in any text. */
const inert = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const GREY = "#87919c";
// Figures are drawn in these colours, as they are saved and printed. The style sheet darkens them on screen.
const [PAPER, INK, GRID, AXIS] = ["#ffffff", "#1d232a", "#edf0f3", "#b9c2cb"];
const SAVED_WIDTH = 800;
const waiting = new Map();

function drawNext() {
  if (!window.Plotly) return setTimeout(drawNext, 20); // it loads last, so that the tables need not wait for it
  const [id, draw] = waiting.entries().next().value;
  try { draw(); } finally {
    waiting.delete(id);
    if (waiting.size) setTimeout(drawNext); else document.body.dataset.ready = "";
  }
}

/** The legend lies under the figure, which grows so that none of it is cut. */
function legendHeight(traces, width) {
  const names = traces.filter((trace) => trace.name && trace.showlegend !== false).map((trace) => trace.name.replace(/&#\d+;/g, "%"));
  const widest = 50 + 7.5 * Math.max(0, ...names.map((name) => name.length));
  const grouped = traces.some((trace) => trace.legendgroup);
  return (grouped ? 30 : 21) * Math.ceil(names.length / Math.max(Math.floor((width - 90) / widest), 1));
}

function layoutOf({ traces, height = 340, ...given }, width) {
  const { x, y, layout } = structuredClone({ x: given.x ?? {}, y: given.y ?? {}, layout: given.layout }); // a zoom writes into these
  const axis = (each) => ({
    gridcolor: GRID, linecolor: AXIS, showline: true, ticks: "outside", ticklen: 4, tickcolor: AXIS, zeroline: false,
    automargin: true, exponentformat: "none", ...each, title: { text: inert(each.title ?? ""), standoff: 8, font: { size: 13 } },
  });
  return {
    width, height: height + legendHeight(traces, width), xaxis: axis(x), yaxis: axis(y), margin: { l: 10, r: 15, t: 15, b: 10 },
    paper_bgcolor: PAPER, plot_bgcolor: PAPER, font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 13, color: INK },
    hovermode: "closest", hoverlabel: { namelength: -1 }, uirevision: `${view.focus} ${traces.length}`,
    dragmode: isNarrow() || matchMedia("(pointer: coarse)").matches ? false : "zoom", // a swipe scrolls the page
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", traceorder: "normal", tracegroupgap: 0, maxheight: 5000 }, ...layout,
  };
}

/** Away from the page, a figure needs its title, its variant, and the `key` to its bands or bars. */
async function saveFigure(content, owner) {
  const title = owner ? `${content.title}: ${owner}` : content.title;
  const layout = layoutOf(content, SAVED_WIDTH);
  const room = content.key ? 50 : 30;
  layout.title = { text: inert(title), subtitle: { text: inert(content.key ?? "") }, font: { size: 15 }, x: 0.01, y: 1, yanchor: "top", pad: { t: 10 } };
  layout.margin.t += room;
  layout.height += room;
  save(`${title}.svg`, await Plotly.toImage({ data: content.traces, layout }, { format: "svg", width: layout.width, height: layout.height }));
}

/** Fill a <figure>. `x` and `y` are axes, each with a `title`. With no `traces` it is absent, and `why` says why. */
function plot(id, content) {
  const { title, text, traces, why, onClick } = content;
  const figure = $(id);
  if (!traces.length) return absent(id, title, why);
  figure.hidden = false;
  delete figure.dataset.absent;
  if (!figure.firstChild) {
    figure.append(element("div", { className: "titled" }, heading(""), smallButton("Download SVG")), element("div", { className: "area" }), caption(""));
  }
  const [{ firstChild: head, lastChild: download }, area, foot] = figure.children;
  [head.textContent, foot.textContent] = [title, text ?? ""];
  area.style.minHeight = `${content.height ?? 340}px`;
  download.onclick = () => saveFigure(content, ownerOf(figure));
  if (!waiting.size) setTimeout(drawNext);
  delete document.body.dataset.ready;
  waiting.set(id, () => {
    if (!area.offsetWidth) return;
    Plotly.react(area, traces, layoutOf(content, area.offsetWidth), { displayModeBar: false });
    area.removeAllListeners("plotly_click");
    if (onClick) area.on("plotly_click", (event) => onClick(event.points[0]));
  });
}

function line(variant, x, y, more = {}) {
  const { colour, dash } = look(variant);
  const style = { color: colour, width: 2.2, dash: dash ? dash.split(" ").map((length) => `${length}px`).join(",") : "solid" };
  return { x, y, mode: "lines", name: inert(variant.label), legendgroup: variant.id, line: style, marker: marker(variant, 6), ...more };
}
const marker = (variant, size = 10) => ({ color: look(variant).colour, symbol: look(variant).symbol, size });
const reference = (name, x, y, dash = "dash") => ({ x, y, name: inert(name), mode: "lines", line: { color: GREY, width: 1.3, dash }, hoverinfo: "skip" });
const inPercent = (shares) => shares.map((share) => 100 * share);

/** A category axis with the first variant on top. Ids are the categories, as labels may look like numbers. */
const variantAxis = (variants) => ({
  type: "category", categoryarray: variants.map((each) => each.id), range: [variants.length - 0.5, -0.5],
  tickvals: variants.map((each) => each.id), ticktext: variants.map((each) => inert(each.label)),
});
