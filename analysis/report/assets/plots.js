// Plotly figures in one style. They are drawn one at a time, so the page answers at once.

/** Plotly reads tags and %{...} in any text. */
const inert = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const GREY = "#87919c";
const THEMES = {
  light: { paper: "#ffffff", ink: "#1d232a", grid: "#edf0f3", line: "#b9c2cb" },
  dark: { paper: "#14181d", ink: "#e4e8ec", grid: "#252c34", line: "#56616d" },
};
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

function layoutOf({ traces, x = {}, y = {}, height = 340, layout = {} }, theme, width) {
  const axis = (each) => ({
    gridcolor: theme.grid, linecolor: theme.line, showline: true, ticks: "outside", ticklen: 4, tickcolor: theme.line, zeroline: false,
    automargin: true, exponentformat: "none", ...each, title: { text: inert(each.title ?? ""), standoff: 8, font: { size: 13 } },
  });
  return {
    width, height: height + legendHeight(traces, width), xaxis: axis(x), yaxis: axis(y), margin: { l: 10, r: 15, t: 15, b: 10 },
    paper_bgcolor: theme.paper, plot_bgcolor: theme.paper, font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 13, color: theme.ink },
    hovermode: "closest", hoverlabel: { namelength: -1 }, uirevision: `${view.focus} ${traces.length}`,
    dragmode: isNarrow() || matchMedia("(pointer: coarse)").matches ? false : "zoom", // a swipe scrolls the page
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", traceorder: "normal", tracegroupgap: 0, maxheight: 5000 }, ...layout,
  };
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
  download.onclick = async () => {
    const layout = layoutOf(content, THEMES.light, SAVED_WIDTH);
    save(`${title}.svg`, await Plotly.toImage({ data: traces, layout }, { format: "svg", width: layout.width, height: layout.height }));
  };
  if (!waiting.size) setTimeout(drawNext);
  delete document.body.dataset.ready;
  waiting.set(id, () => {
    if (!area.offsetWidth) return;
    Plotly.react(area, traces, layoutOf(content, THEMES[document.documentElement.dataset.theme], area.offsetWidth), { displayModeBar: false });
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
