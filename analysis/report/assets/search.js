// How one variant trained, and its search.

function drawTraining(variant) {
  const folds = Object.entries(variant.histories);
  const curves = (key) => folds.map(([fold, history], place) => ({
    x: history[key].map((_, epoch) => epoch + 1), y: history[key], name: `fold ${fold}`, mode: "lines+markers",
    line: { color: look(variant).colour, width: 1.5 }, opacity: 0.8,
    marker: { symbol: SYMBOLS[place % SYMBOLS.length], size: history[key].map((_, epoch) => (epoch + 1 === history.best_epoch ? 12 : 5)), opacity: 1 },
  }));
  const x = { title: "Epoch", dtick: Math.ceil((folds[0]?.[1].loss.length ?? 1) / 15) };
  const why = variant.curves ? "this method has no epochs of its own" : "no fold has finished";
  plot("learning", { why, title: "Learning curves", traces: curves("score"), height: 320, x, y: { title: `Validation ${axisTitle(data.objective)}` }, text: "The large mark is the epoch whose weights were kept." });
  plot("loss", { why, title: "Training loss", traces: curves("loss"), height: 320, x, y: { title: "Mean loss of the epoch" } });
}

/** Under `cross`, each fold has a search of its own. */
function drawTrials({ searches, crossed }) {
  const { label, unit, places } = column(data.objective);
  const trials = searches.flatMap((search) => search.trials.map((trial) => ({ ...trial, fold: search.fold, isBest: trial.number === search.best?.number })));
  const names = [...new Set(trials.flatMap((trial) => Object.keys(trial.params)))];
  const setting = (value) => {
    if (value === undefined) return "";
    return typeof value === "number" ? numeric(value, brief(value)) : brief(value);
  };
  const rows = trials.map((trial) => ({
    className: trial.isBest ? "winner" : "",
    cells: [
      crossed ? `${trial.number}, fold ${trial.fold}` : String(trial.number), trial.isBest ? "best" : [trial.state, trial.reason].filter(Boolean).join(": "),
      numeric(trial.value, fixed(trial.value, places)), trial.seconds ? fixed(trial.seconds, 1) : "", ...names.map((name) => setting(trial.params[name])),
    ],
  }));
  const header = ["Trial", "State", [`Validation ${label}`, unit], "Seconds", ...names];
  fill("trials", rows.length && table("trials", { title: "Trials", header, rows, left: 2, most: 12 }));
}

/** In full, and as a spec's `search` block takes them. */
function drawBest({ best, edges }) {
  const settings = Object.entries(best?.settings ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`).join(", ");
  fill("best", best && [heading(`The settings of the best trial, ${best.number}`), element("code", {}, `{${settings}}`)],
    edges.map((text) => note(`Consider a wider range: ${text}.`)));
}

function drawSearch(variant) {
  const search = variant.searches.find(({ fold }) => String(fold) === $("search-fold").value) ?? variant.searches[0];
  offer("search-fold", variant.searches.map(({ fold }) => [fold, `fold ${fold}`]), search.fold);
  $("search-of").hidden = variant.searches.length < 2;
  drawBest(search);
  const { trials, importances } = search;
  const settings = (trial) => Object.entries(trial.params).map(([name, value]) => `${name} ${brief(value)}`);
  const scored = trials.filter((trial) => trial.value != null);
  if (scored.length < 2) return ["history", "importances", "parallel"].forEach((id) => absent(id, "The search", "fewer than two trials have a score"));
  const { sign } = column(data.objective);
  const of = (state) => scored.filter((trial) => trial.state === state);
  const dots = (state, style) => ({ x: of(state).map((t) => t.number), y: of(state).map((t) => t.value), name: state, mode: "markers", marker: style, hovertext: of(state).map((t) => settings(t).map(inert).join("<br>")) });
  let best = Infinity;
  const sofar = of("complete").map((trial) => sign * (best = Math.min(best, sign * trial.value)));
  plot("history", {
    title: "The search", height: 320, x: { title: "Trial", dtick: Math.ceil(trials.length / 15) }, y: { title: `Validation ${axisTitle(data.objective)}` },
    traces: [{ ...reference("best so far", of("complete").map((t) => t.number), sofar), line: { color: GREY, shape: "hv", width: 1.3 } }, dots("complete", marker(variant, 9)), dots("pruned", { color: GREY, symbol: "circle-open", size: 8 })],
    text: "On one fold's validation rows. A pruned trial shows its best score when it was stopped."
      + (search.left_out ? ` The earliest ${search.left_out} trials are not drawn; optuna.log has all.` : ""),
  });
  const names = Object.keys(importances).reverse();
  plot("importances", {
    why: `it takes ${search.fewest_for_importances} trials and two searched settings`,
    title: "Which settings mattered", height: 320, x: { title: "Share of the importance" }, y: { type: "category" }, text: `By a random forest on the scores of ${scored.length} trials. Take it as a hint.`,
    traces: names.length ? [{ type: "bar", orientation: "h", y: names.map(inert), x: names.map((name) => importances[name]), marker: { color: look(variant).colour } }] : [],
  });
  drawParallel(variant, search, scored, sign);
}

/** Plotly's own parallel coordinates need WebGL, and would download as a bitmap. */
function drawParallel(variant, search, scored, sign) {
  const values = scored.map((trial) => trial.value);
  const score = { low: Math.min(...values), high: Math.max(...values) };
  const axes = [...Object.entries(search.dimensions), [column(data.objective).label, score]];
  const height = (space, value) => {
    if (value === undefined) return null;
    if (space.choices) return space.choices.length > 1 ? space.choices.indexOf(value) / (space.choices.length - 1) : 0.5;
    const scale = space.log ? Math.log : (each) => each;
    return (scale(value) - scale(space.low)) / (scale(space.high) - scale(space.low) || 1);
  };
  const order = [...scored].sort((a, b) => (b.state === "complete") - (a.state === "complete") || sign * (a.value - b.value)).slice(0, 100);
  const traces = order.map((trial, place) => ({
    x: axes.map((_, at) => at), y: axes.map(([name, space]) => height(space, space === score ? trial.value : trial.params[name])), mode: "lines+markers", showlegend: false,
    line: { color: trial.state === "pruned" ? GREY : look(variant).colour, width: place ? 1.2 : 3.5 }, marker: { size: 4 }, opacity: place ? 0.45 : 1, hovertemplate: `trial ${trial.number}: ${brief(trial.value)}<extra></extra>`,
  })).reverse();
  const annotations = axes.flatMap(([, space], at) => (space.choices ?? [space.low, space.high]).map((value) =>
    ({ x: at, y: height(space, value), text: inert(brief(value)), showarrow: false, xanchor: "left", xshift: 4, font: { size: 12 } })));
  plot("parallel", {
    title: "Settings of each trial", traces, height: 320, layout: { annotations }, y: { visible: false, range: [-0.08, 1.08] },
    x: { tickvals: axes.map((_, at) => at), ticktext: axes.map(([name, space]) => inert(name) + (space.log ? " (log)" : "")), gridcolor: GREY, showline: false, range: [-0.3, axes.length - 0.6] },
    text: "A line is a trial. The best is thick, and pruned ones are grey.",
  });
}
