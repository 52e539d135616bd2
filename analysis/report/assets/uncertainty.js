// Curves of error against coverage, and of calibration, for the variants that are drawn.

const COVERAGES = Array.from({ length: 100 }, (_, place) => place + 1);
const NONE_DRAWN = "no variant with test predictions is shown and ticked";
const FIRST = 4; // fewer than 5% of the cases give only noise

function drawRisk(variants) {
  const x = COVERAGES.slice(FIRST);
  const values = (curve) => curve.slice(FIRST);
  const bands = variants.filter((variant) => variant.curves.risk_sd).map((variant) => {
    const edge = (sign) => values(variant.curves.risk.map((mean, place) => Math.max(mean + sign * variant.curves.risk_sd[place], 0)));
    return {
      x: [...x, ...[...x].reverse()], y: [...edge(1), ...edge(-1).reverse()], fill: "toself", fillcolor: `${look(variant).colour}1c`,
      mode: "none", hoverinfo: "skip", showlegend: false, legendgroup: variant.id,
    };
  });
  const first = variants[0];
  const references = first ? [
    reference("random order", [x[0], 100], Array(2).fill(first.curves.risk[99])),
    reference("oracle order", x, values(first.curves.oracle), "dot"),
  ] : [];
  plot("risk", {
    title: data.texts.risk.title, height: 360, why: NONE_DRAWN, key: bands.length ? "Bands are ± one standard deviation over folds" : "",
    traces: [...bands, ...variants.map((variant) => line(variant, x, values(variant.curves.risk))), ...references],
    x: { title: data.texts.risk.x, range: [0, 100] }, y: { title: `${data.texts.risk.y} on the cases kept`, rangemode: "tozero" },
    text: `A curve that rises means that the model knows which cases are hard.${bands.length ? " Bands are ± one standard deviation over folds." : ""} ` +
      `The grey lines rank the errors of ${first?.label} at random, and by their true size.`,
  });
}

function drawKept() {
  const coverage = Number($("coverage").value);
  const places = column(data.headline).sign > 0 ? column(data.headline).places : 2; // an error, or else a percentage
  $("coverage-value").textContent = `${coverage}%`;
  const rows = drawn().map((variant) => {
    const [kept, all] = [coverage - 1, 99].map((place) => variant.curves.risk[place]);
    const sd = variant.curves.risk_sd ? ` ± ${fixed(variant.curves.risk_sd[coverage - 1], places)}` : "";
    return { cells: [named(variant), numeric(kept, fixed(kept, places), sd), numeric(all, fixed(all, places)), all ? fixed(kept / all, 2) : ""] };
  });
  const { y, note } = data.texts.risk;
  const spread = drawn().some((variant) => variant.curves.risk_sd) ? "± is the standard deviation over folds. " : "";
  $("kept-panel").hidden = !rows.length;
  fill("kept", table("kept", { header: ["Variant", [`The ${coverage}% kept`, y], ["All cases", y], "Ratio"], rows, text: spread + note }));
}

function drawCalibration(variants) {
  const traces = variants.filter((variant) => variant.curves.calibration).map((variant) =>
    line(variant, inPercent(variant.curves.calibration.x), inPercent(variant.curves.calibration.y), { mode: variant.curves.calibration.binned ? "lines+markers" : "lines" }));
  const { title, x, y, note } = data.texts.calibration;
  plot("calibration", {
    title, traces: traces.length ? [...traces, reference("perfect", [0, 100], [0, 100])] : [], height: 360,
    why: variants.length ? "the predictions have no probabilities" : NONE_DRAWN,
    x: { title: x, range: [0, 102] }, y: { title: y, range: [0, 102] },
    text: `Below the diagonal a model is too sure. ${note}`,
  });
}

function drawNormalised() {
  const variants = shown().filter((variant) => variant.scores.aurc_normalised != null).slice(0, 24);
  const bars = {
    type: "bar", orientation: "h", x: variants.map((each) => each.scores.aurc_normalised), y: variants.map((each) => each.id),
    marker: { color: variants.map((each) => look(each).colour) }, texttemplate: "%{x:.2f}", textposition: "outside", cliponaxis: false, hoverinfo: "skip",
  };
  if (!column("aurc")) return fill("normalised");
  plot("normalised", {
    why: "it takes a linear output and another variant on the same network",
    title: "AURC as a share of the point estimate's", traces: variants.length > 1 ? [bars] : [], height: Math.max(360, 70 + 22 * variants.length),
    x: { title: "Lower is better" }, y: variantAxis(variants),
    layout: { margin: { l: 10, r: 45, t: 25, b: 10 }, shapes: [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: GREY, dash: "dash" } }] },
    text: "Ratios of means over folds. The verdict says which of these differences the test set can support.",
  });
}

function drawUncertainty() {
  const variants = drawn();
  const total = shown().filter((variant) => variant.curves).length;
  $("drawn").textContent = variants.length < total ? `${variants.length} of ${total} variants are drawn. Filter, or tick others in the table of scores.` : "";
  drawRisk(variants);
  drawKept();
  drawCalibration(variants);
  drawNormalised();
}
