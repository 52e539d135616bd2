// The tables of scores, and the cost.

function nameCell(variant, ticked) {
  const onchange = (event) => { view.drawn.set(variant.id, event.target.checked); update(drawScores, drawUncertainty, drawShift, drawBudget); };
  const properties = { type: "checkbox", key: `draw ${variant.id}`, checked: ticked, disabled: !variant.curves, onchange, ariaLabel: `Draw ${variant.label}` };
  const flag = () => variant.notes.length > 0 && element("span", { className: "flag", title: variant.notes.join("\n") }, " \u26A0");
  return { ...named(variant), show: () => [element("input", properties), swatch(variant), variant.label, flag()] };
}

function validationCell(variant) {
  const { sign, places } = column(data.objective);
  const values = variant.searches[0].trials.filter((trial) => trial.state === "complete").map((trial) => sign * trial.value);
  const soFar = variant.scores.validation == null && values.length ? `${brief(sign * Math.min(...values))} so far` : "";
  return numeric(variant.scores.validation, fixed(variant.scores.validation, places), soFar);
}

function drawResults() {
  const curves = new Set(drawn());
  const scoresOf = (scores) => data.columns.map(({ key, places }) =>
    numeric(scores[key], fixed(scores[key], places), scores[`${key}_sd`] == null ? "" : ` ± ${fixed(scores[`${key}_sd`], places)}`));
  const choosesConfidence = data.variants.some((variant) => variant.curves && (variant.scores.confidence ?? "sr") !== "sr");
  const optional = (confidence, validation) => [...(choosesConfidence ? [confidence] : []), ...(data.validated || data.status ? [validation] : [])];
  const rows = shown().map((variant) => {
    const ended = variant.searches.flatMap((search) => search.trials).filter((trial) => !["running", "interrupted"].includes(trial.state)).length;
    const standing = variant.standing ?? { done: "", searching: `searching, ${ended} done` }[variant.state] ?? variant.state;
    return {
      className: variant.standing === "winner" ? "winner" : "",
      cells: [nameCell(variant, curves.has(variant)), standing, ...optional(variant.curves ? variant.scores.confidence : "", validationCell(variant)), ...scoresOf(variant.scores)],
    };
  });
  const extra = (className) => ({ label, scores }) => ({ className, cells: [label, className, ...optional("", ""), ...scoresOf(scores)] });
  const final = shown().some((variant) => variant.id === data.winner) && data.final;
  if (final) rows.unshift(extra("final")(final));
  rows.push(...data.baselines.map(extra("baseline")));
  const header = ["Variant", "Verdict", ...optional("Confidence", [column(data.objective).label, "validation"]), ...data.columns.map((each) => [each.label, each.unit])];
  fill("results", table("results", {
    title: "Every variant on the test set", header, rows, left: 2 + choosesConfidence, most: 100, explain: true,
    text: `${final ? data.final_note : ""}${data.spread} ${data.texts.terms} Tick a variant to draw its curves.`,
  }));
}

/** Rows and columns go when all their variants are filtered out. */
function drawGrids(ids) {
  fill("grids", Object.entries(data.grids).map(([backbone, grid]) => {
    const kept = (row, place) => place < grid.left || ids.has(grid.ids[row][place]);
    const places = grid.header.map((_, place) => place).filter((place) => grid.rows.some((_, row) => kept(row, place)));
    const rows = grid.rows.map((cells, row) => places.map((place) => (kept(row, place) ? cells[place] : ""))).filter((cells) => cells.slice(grid.left).some(Boolean));
    const [header, units] = [grid.header, grid.units].map((each) => places.map((place) => each[place]));
    return rows.length && element("div", {}, printed(`grid ${backbone}`, `${backbone}, by transfer and pre-training`, { ...grid, header, units, rows }));
  }));
}

/** An effect is the mean over the pairs that are shown. Its interval holds only for all of them. */
function drawEffects(ids) {
  const scores = Object.fromEntries(data.variants.map((variant) => [variant.id, variant.scores]));
  let partial = false;
  const rows = data.effects.rows.map((cells, row) => {
    const { metric, pairs } = data.effects.behind[row];
    const changes = pairs.filter((pair) => pair.every((id) => ids.has(id))).map(([one, other]) => scores[one][metric] - scores[other][metric]);
    if (changes.length === pairs.length || !changes.length) return changes.length && cells;
    partial = true;
    const mean = changes.reduce((a, b) => a + b) / changes.length;
    const better = changes.filter((change) => column(metric).sign * change < 0).length;
    return [...cells.slice(0, 3), "filtered", (mean < 0 ? "" : "+") + fixed(mean, cells[4].split(".")[1]?.length ?? 0), "", "", `${better} of ${changes.length}`];
  }).filter(Boolean);
  const title = "What each choice is worth";
  if (!rows.length) { fill("effects"); return absent("effects", title, "no two finished variants that are shown differ in one choice alone"); }
  const text = data.effects.caption + (partial ? " A filtered row is the mean over the pairs that are shown, and has no interval." : "");
  fill("effects", printed("effects", title, { ...data.effects, rows, caption: text }));
}

function drawCost() {
  const variants = shown().filter((variant) => variant.scores.seconds_per_image && variant.scores[data.headline] != null);
  const traces = variants.map((variant) => ({
    x: [1000 * variant.scores.seconds_per_image], y: [variant.scores[data.headline]], mode: "markers", marker: marker(variant, 11),
    name: inert(variant.label), showlegend: variants.length <= COLOURS.length,
    hovertemplate: `${inert(variant.label)}<br>%{x:.3g} ms an image<br>${brief(variant.scores.training_seconds)} s to train a fold<extra></extra>`,
  }));
  // Each axis spans at least so much that noise does not look like a difference.
  const span = (values, least) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const margin = Math.max(0.12 * (high - low), (least - (high - low)) / 2);
    return [low - margin, high + margin];
  };
  const scores = traces.map((trace) => trace.y[0]);
  plot("cost-plot", {
    title: `${column(data.headline).label} against the time to predict`, traces, height: 280,
    why: data.status ? "no variant that is shown has predicted yet" : "a table of predictions has no times",
    x: { title: "Milliseconds per image", type: "log", tickformat: "~g", dtick: "D2", range: span(traces.map((trace) => Math.log10(trace.x[0])), 1) },
    y: { title: `Test ${axisTitle(data.headline)}`, range: span(scores, column(data.headline).sign < 0 ? 0.01 : 0.1 * scores[0]) },
    text: "Times include the backbone, and were taken in batches on the study's own workers while other trials ran. Point at a variant for its training time.",
  });
}

function drawScores() {
  const ids = new Set(shown().map((variant) => variant.id));
  drawResults();
  drawGrids(ids);
  drawEffects(ids);
  fill("cohort", data.cohort && printed("cohort", "Who is in the study", data.cohort));
}
