// Whether the conclusion holds with fewer trials or less data, and the differences between variants.

/** A chart that comes as data. It has the lines of the variants that are drawn, and of those with no score yet. */
function drawChart(id, { texts, series, style, log_x: isLog }) {
  const variants = new Map([...drawn(), ...shown().filter((each) => !each.curves)].map((each) => [each.id, each]));
  const traces = series.filter((each) => variants.has(each.variant)).map(({ variant, x, y, low, high }) => {
    const trace = line(variants.get(variant), x, y, { mode: "lines+markers" });
    if (style === "steps") trace.line.shape = "hv";
    if (low) trace.error_y = { array: high.map((end, at) => end - y[at]), arrayminus: low.map((end, at) => y[at] - end), color: trace.line.color };
    return trace;
  });
  const scale = isLog ? { type: "log", dtick: "D2", tickformat: "~g" } : { dtick: Math.ceil(Math.max(...series.map((each) => each.x.length)) / 15) };
  plot(id, { title: texts.title, text: texts.note, key: series.some((each) => each.low) ? "Bars are 95% intervals" : "", traces, why: NONE_DRAWN, x: { title: texts.x, ...scale }, y: { title: texts.y } });
}

function drawBudget() {
  $("budget").hidden = !data.budget.length && !data.learning_curves.length;
  fill("half-budget", data.half_budget && element("p", {}, data.half_budget));
  const charts = { "by-trials": data.budget[0], "by-seconds": data.budget[1], "by-share": data.learning_curves[0] };
  for (const [id, chart] of Object.entries(charts)) {
    if (chart) drawChart(id, chart); else fill(id);
  }
}

function drawDifferences() {
  const labels = new Set(shown().map((variant) => variant.label));
  const kept = (whole, names) => ({ ...whole, rows: whole.rows.filter((row) => row.slice(0, names).every((label) => labels.has(label))) });
  fill("reference", data.reference && printed("reference", "Against the reference", kept(data.reference, 1)));
  fill("pairs", data.pairs && folded("pairs", "All pairs of variants", printed("pairs", "", kept(data.pairs, 2))));
}
