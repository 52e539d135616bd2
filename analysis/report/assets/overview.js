// The verdict, the tables of scores, and the cost.

function drawVerdict() {
  fill("verdict-text", [...data.verdict, ...data.elsewhere].map((sentence) => element("p", {}, sentence)));
  const troubled = new Map();
  for (const variant of data.variants) {
    for (const text of variant.notes) troubled.set(text, [...(troubled.get(text) ?? []), variant.label]);
  }
  const few = (labels) => labels.slice(0, 4).join(", ") + (labels.length > 4 ? ` and ${labels.length - 4} more` : "");
  fill("notes", [...data.cautions, ...[...troubled].map(([text, labels]) => `${few(labels)}: ${text}.`), ...data.notes].map(note));

  const MOST = 24;
  const all = shown().filter((variant) => variant.interval);
  const variants = all.slice(0, MOST);
  const traces = variants.map((variant) => {
    const { estimate, low, high } = variant.interval;
    const gap = variant.difference;
    const against = gap ? `<br>less the winner: ${brief(gap.estimate)} (${brief(gap.low)} to ${brief(gap.high)})` : "";
    return {
      x: [estimate], y: [variant.id], mode: "markers", marker: marker(variant), showlegend: false,
      error_x: { array: [high - estimate], arrayminus: [estimate - low], color: look(variant).colour, width: 3 },
      hovertemplate: `${inert(variant.label)}: ${brief(estimate)} (${brief(low)} to ${brief(high)})${against}<extra></extra>`,
    };
  });
  const annotations = variants.map((variant, place) => ({ xref: "paper", x: 1, xanchor: "left", y: place, showarrow: false, text: variant.standing ?? "" }));
  plot("ranking", {
    title: `Test ${column(data.objective).label}, in the order of validation`, traces, height: 85 + 26 * variants.length,
    x: { title: `${axisTitle(data.objective)}, ${column(data.objective).sign > 0 ? "lower" : "higher"} is better` }, y: variantAxis(variants),
    layout: { annotations, margin: { l: 10, r: 70, t: 25, b: 10 } },
    text: `Bars are 95% intervals that allow for ${data.varies}. Variants are compared on the same rows, so two bars can overlap although the variants differ.` +
      (all.length > MOST ? ` These are the first ${MOST} of ${all.length}; the table has all.` : ""),
  });
}

function drawScores() {
  const curves = new Set(drawn());
  const score = (scores, { key, places }) => {
    const sd = scores[`${key}_sd`];
    return numeric(scores[key], [fixed(scores[key], places), sd == null ? null : element("small", {}, ` ± ${fixed(sd, places)}`)]);
  };
  const objective = column(data.objective);
  const choosesConfidence = data.variants.some((variant) => variant.scores.confidence);
  const rows = shown().map((variant) => {
    const onchange = (event) => { view.drawn.set(variant.id, event.target.checked); drawUncertainty(); drawShift(); };
    const tick = element("input", { type: "checkbox", checked: curves.has(variant), disabled: !variant.curves, onchange, ariaLabel: `Draw ${variant.label}` });
    const name = named(variant, variant.notes.length ? element("span", { className: "flag", title: variant.notes.join("\n") }, " \u26A0") : null);
    name.show.unshift(tick);
    const ended = variant.search.trials.filter((trial) => !["running", "interrupted"].includes(trial.state)).length;
    const values = variant.search.trials.filter((trial) => trial.state === "complete").map((trial) => objective.sign * trial.value);
    const soFar = values.length ? element("small", {}, `${brief(objective.sign * Math.min(...values))} so far`) : "";
    const standing = variant.standing ?? (variant.state === "done" ? "" : variant.state === "searching" ? `searching, ${ended} done` : variant.state);
    const confidence = choosesConfidence ? [variant.curves ? variant.scores.confidence : ""] : [];
    return {
      className: variant.standing === "winner" ? "winner" : "",
      cells: [name, standing, ...confidence, numeric(variant.scores.validation, fixed(variant.scores.validation, objective.places) || soFar), ...data.columns.map((each) => score(variant.scores, each))],
    };
  });
  const words = ["Variant", "Verdict", ...(choosesConfidence ? ["Confidence"] : [])];
  if (data.baseline) {
    rows.push({ className: "baseline", cells: [data.baseline.label, "baseline", ...words.slice(1).map(() => ""), ...data.columns.map((each) => score(data.baseline.scores, each))] });
  }
  const header = [...words, [objective.label, "validation"], ...data.columns.map((each) => [each.label, each.unit])];
  fill("results", table("results", header, rows, words.length), caption(`${data.spread} ${data.texts.terms} Tick a variant to draw its curves.`));
  fill("cohort", data.cohort && [heading("Who is in the study"), ...printed("cohort", data.cohort)]);
  fill("grids", Object.entries(data.grids).map(([backbone, grid]) =>
    element("div", {}, heading(`${backbone}, by transfer and pre-training`), printed(`grid ${backbone}`, grid))));
  fill("effects", data.effects.rows.length && [heading("What each choice is worth, over the whole study"), ...printed("effects", data.effects)]);
}

function drawCost() {
  const variants = shown().filter((variant) => variant.scores.seconds_per_image && variant.scores[data.headline] != null);
  const few = variants.length <= 16;
  const traces = variants.map((variant) => ({
    x: [1000 * variant.scores.seconds_per_image], y: [variant.scores[data.headline]], mode: "markers", marker: marker(variant, 11),
    name: inert(variant.label), showlegend: few,
    hovertemplate: `${inert(variant.label)}<br>%{x:.3g} ms an image<br>${brief(variant.scores.training_seconds)} s to train a fold<extra></extra>`,
  }));
  // Each axis spans at least so much that noise does not look like a difference.
  const span = (values, least) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const margin = Math.max(0.12 * (high - low), (least - (high - low)) / 2);
    return [low - margin, high + margin];
  };
  const scores = traces.map((trace) => trace.y[0]);
  $("cost").hidden = !traces.length;
  plot("cost-plot", {
    title: `${column(data.headline).label} against the time to predict`, traces, height: 340,
    x: { title: "Milliseconds per image", type: "log", tickformat: "~g", dtick: "D2", range: span(traces.map((trace) => Math.log10(trace.x[0])), 1) },
    y: { title: `Test ${axisTitle(data.headline)}`, range: span(scores, column(data.headline).sign < 0 ? 0.01 : 0.1 * scores[0]) },
    text: "Times include the backbone, and were taken in batches on the study's own workers while other trials ran. Point at a variant for its name and training time.",
  });
}
