// One variant in depth: subgroups, single cases, referral, training and its search.

function drawSubgroups(variant) {
  if (!variant.subgroups) return fill("subgroups");
  const widest = Math.max(...variant.subgroups.flatMap((row) => [row.share_of_all, row.share_of_confident]));
  const bar = (share, colour = "") => element("i", { style: `width: ${(100 * share) / widest}%; background: ${colour}` });
  const scores = Object.entries(data.texts.subgroups);
  const rows = variant.subgroups.map((row, place) => ({
    className: row.neglected ? "neglected" : "",
    cells: [
      row.by, numeric(place, row.level), String(row.rows),
      ...scores.map(([key, [, unit]]) => {
        const [value, low, high] = ["", "_low", "_high"].map((end) => (unit === "%" ? percent(row[key + end], 1) : fixed(row[key + end], column(data.headline).places)));
        return numeric(row[key], [value, low && high ? element("small", {}, ` (${low} to ${high})`) : null]);
      }),
      percent(row.share_of_all), percent(row.share_of_confident),
      numeric(row.share_of_confident / row.share_of_all, element("span", { className: "shares" }, bar(row.share_of_all), bar(row.share_of_confident, look(variant).colour))),
    ],
  }));
  const header = ["By", "Subgroup", "Cases", ...scores.map(([, words]) => words), ["Share", "of all cases"], ["Share", "of the most confident 20%"], ["Both shares", "all in grey"]];
  fill("subgroups", heading("Subgroups"), variant.neglected.map(note), table("subgroups", header, rows, 2), caption("Test cases; means over folds, with 95% intervals."));
}

function card(cases, place) {
  const { id, src } = data.pictures[cases.rows[place]];
  const box = ([className, [x1, y1, x2, y2]]) => element("div", { className, style: `left: ${100 * x1}%; top: ${100 * y1}%; width: ${100 * (x2 - x1)}%; height: ${100 * (y2 - y1)}%` });
  const frame = element("div", { className: "frame" }, element("img", { src, alt: id }), Object.entries(cases.boxes[place]).map(box));
  return element("div", { className: "card" }, frame, element("b", {}, id), cases.lines[place].map((text) => element("div", {}, text)));
}

function drawPicked(variant) {
  const place = variant.cases?.rows?.indexOf(view.picked) ?? -1;
  const help = data.pictures ? "Click a point to see its image."
    : "This page holds no images or ids, so it can be passed on. To see the cases behind the points, run study dashboard, or study report --include-images.";
  fill("case", variant.cases && [heading("One case"), place < 0 ? null : card(variant.cases, place), caption(place < 0 ? help : data.texts.case_key)]);
}

function drawCases(variant) {
  const cases = variant.cases;
  drawPicked(variant);
  const titles = { uncertain: "The most uncertain cases", wrong: "Confidently wrong cases" };
  fill("galleries", Object.entries(cases?.galleries ?? {}).filter(([, places]) => places.length).flatMap(([name, places]) =>
    [heading(titles[name]), element("div", { className: "gallery" }, places.map((place) => card(cases, place))), caption(data.texts.case_key)]));
  if (!cases) return hide("cases");
  const symbol = cases.wrong?.map((wrong) => (wrong ? "x" : "circle"));
  const points = { x: cases.x, y: cases.y, mode: "markers", showlegend: false, hovertemplate: "%{x:.3g}, %{y:.3g}<extra></extra>", marker: { color: look(variant).colour, size: cases.wrong?.map((wrong) => (wrong ? 9 : 5)) ?? 6, opacity: 0.55, symbol, line: { width: 0 } } };
  const ends = [Math.min(...cases.x), Math.max(...cases.x)];
  const edge = !cases.edge || ends[0] === ends[1] ? [] : [reference("edge of the 90% interval", ends, ends.map((std) => cases.edge * std))];
  const texts = data.texts.cases;
  plot("cases", {
    title: texts.title, traces: [points, ...edge], height: 420, x: { title: texts.x }, y: { title: texts.y },
    text: `${cases.x.length.toLocaleString("en")} of ${cases.of.toLocaleString("en")} test cases, fold ${cases.fold}. ${texts.note}`,
    onClick: (point) => { if (cases.rows && point.curveNumber === 0) { view.picked = cases.rows[point.pointIndex]; drawPicked(variant); } },
  });
}

function drawReferral(variant) {
  if (!variant.referral) return hide("referral");
  const scaled = (values) => values.map((value) => 100 * value);
  const traces = variant.referral.lines.flatMap((each, place) => {
    const style = { x: scaled(each.referred), legendgroup: each.name, mode: "lines+markers", marker: { symbol: SYMBOLS[place], size: 7 }, name: inert(each.name), opacity: 1 - 0.27 * place };
    return [
      { ...style, y: scaled(each.bound), line: { color: look(variant).colour } },
      { ...style, y: scaled(each.seen), mode: "lines", showlegend: false, line: { color: look(variant).colour, dash: "dot", width: 1 } },
    ];
  });
  plot("referral", {
    title: "What referral can promise", traces, layout: { showlegend: true },
    x: { title: "Cases referred to a person (%)", range: [-2, 100] }, y: { title: "Mistakes among the cases accepted (%)", rangemode: "tozero" },
    text: `Solid: bounds that hold together with 95% confidence. Dotted: the rate seen. Fold ${variant.referral.fold}, on the ${variant.referral.rows} test cases that study export calibrates on. Thresholds are tested from right to left.`,
  });
}

function drawHistogram(variant) {
  if (!variant.curves?.right) return hide("histogram");
  const x = variant.curves.right.map((_, bin) => 5 * bin + 2.5);
  const bars = (name, color) => {
    const total = variant.curves[name].reduce((a, b) => a + b);
    return { type: "bar", name: `${name} (${brief(total)} a fold)`, x, y: variant.curves[name].map((each) => (100 * each) / (total || 1)), marker: { color } };
  };
  plot("histogram", {
    title: "Confidence in right and wrong answers", traces: [bars("right", look(variant).colour), bars("wrong", "#aab2ba")],
    x: { title: "Probability given to the answer (%)" }, y: { title: "Share of those answers (%)" },
  });
}

function drawTraining(variant) {
  const folds = Object.entries(variant.histories);
  const curves = (key) => folds.map(([fold, history], place) => ({
    x: history[key].map((_, epoch) => epoch + 1), y: history[key], name: `fold ${fold}`, mode: "lines+markers",
    line: { color: look(variant).colour, width: 1.5 }, opacity: 0.8,
    marker: { symbol: SYMBOLS[place % SYMBOLS.length], size: history[key].map((_, epoch) => (epoch + 1 === history.best_epoch ? 12 : 5)), opacity: 1 },
  }));
  const x = { title: "Epoch", dtick: Math.ceil((folds[0]?.[1].loss.length ?? 1) / 15) };
  plot("learning", { title: "Learning curves", traces: curves("score"), height: 320, x, y: { title: `Validation ${axisTitle(data.objective)}` }, text: "The large mark is the epoch whose weights were kept." });
  plot("loss", { title: "Training loss", traces: curves("loss"), height: 320, x, y: { title: "Mean loss of the epoch" } });
}

function drawSearch(variant) {
  const { trials, importances } = variant.search;
  const failed = trials.filter((trial) => trial.state === "failed");
  const settings = (trial) => Object.entries(trial.params).map(([name, value]) => `${name} ${brief(value)}`);
  fill("failures", failed.length && [heading("Failed trials"), table("failures", ["Trial", "Settings", "Reason"], failed.map((trial) => ({ cells: [String(trial.number), settings(trial).join(", "), trial.reason] })), 3)]);
  const scored = trials.filter((trial) => trial.value != null);
  if (scored.length < 2) return hide("history", "importances", "parallel");
  const { sign } = column(data.objective);
  const of = (state) => scored.filter((trial) => trial.state === state);
  const dots = (state, style) => ({ x: of(state).map((t) => t.number), y: of(state).map((t) => t.value), name: state, mode: "markers", marker: style, hovertext: of(state).map((t) => settings(t).map(inert).join("<br>")) });
  let best = Infinity;
  const sofar = of("complete").map((trial) => sign * (best = Math.min(best, sign * trial.value)));
  plot("history", {
    title: "The search", height: 320, x: { title: "Trial", dtick: Math.ceil(trials.length / 15) }, y: { title: `Validation ${axisTitle(data.objective)}` },
    traces: [{ ...reference("best so far", of("complete").map((t) => t.number), sofar), line: { color: GREY, shape: "hv", width: 1.3 } }, dots("complete", marker(variant, 9)), dots("pruned", { color: GREY, symbol: "circle-open", size: 8 })],
    text: "On one fold's validation rows. A pruned trial shows its best score when it was stopped.",
  });
  const names = Object.keys(importances).reverse();
  plot("importances", {
    title: "Which settings mattered", height: 320, x: { title: "Share of the importance (PED-ANOVA)" }, y: { type: "category" }, text: `From ${scored.length} trials; few trials give a rough picture.`,
    traces: names.length ? [{ type: "bar", orientation: "h", y: names.map(inert), x: names.map((name) => importances[name]), marker: { color: look(variant).colour } }] : [],
  });
  drawParallel(variant, scored, sign);
}

/** Plotly's own parallel coordinates need WebGL, and would download as a bitmap. */
function drawParallel(variant, scored, sign) {
  const values = scored.map((trial) => trial.value);
  const score = { low: Math.min(...values), high: Math.max(...values) };
  const axes = [...Object.entries(variant.search.dimensions), [column(data.objective).label, score]];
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
    ({ x: at, y: height(space, value), text: inert(brief(value)), showarrow: false, xanchor: "left", xshift: 4, bgcolor: "#ffffffcc", font: { size: 12 } })));
  plot("parallel", {
    title: "Settings of each trial", traces, height: 320, layout: { annotations }, y: { visible: false, range: [-0.08, 1.08] },
    x: { tickvals: axes.map((_, at) => at), ticktext: axes.map(([name, space]) => inert(name) + (space.log ? " (log)" : "")), gridcolor: "#b9c2cb", showline: false, range: [-0.3, axes.length - 0.6] },
    text: "A line is a trial. The best is thick, and pruned ones are grey.",
  });
}

function drawVariant() {
  const variants = shown();
  const variant = variants.find((each) => each.id === view.focus) ?? variants[0];
  $("variant").hidden = !variant;
  if (!variant) return;
  $("focus").replaceChildren(...variants.map((each) => element("option", { value: each.id, selected: each === variant }, each.label)));
  const settings = Object.entries(variant.settings).map(([name, value]) => `${name} ${brief(value)}`).join(", ");
  const edges = variant.search.edges.map((text) => `Consider a wider range: ${text}.`);
  fill("about", caption(`${variant.id}${settings && `. Best settings${variant.crossed ? " of fold 0, as each fold has its own search" : ""}: ${settings}.`}`), [...variant.notes, ...edges].map(note));
  for (const draw of [drawPaper, drawSubgroups, drawCases, drawReferral, drawHistogram, drawTraining, drawSearch]) draw(variant);
}
