// One variant in depth: its subgroups, and what referral can promise.

const NOT_TESTED = "it has no test predictions yet";

function drawSubgroups(variant) {
  if (!variant.subgroups) return absent("subgroups", "Subgroups", NOT_TESTED);
  if (!variant.subgroups.length) return absent("subgroups", "Subgroups", "the cases have no column to split them by");
  const widest = Math.max(...variant.subgroups.flatMap((row) => [row.share_of_all, row.share_of_confident]));
  const bar = (share, colour = "") => element("i", { style: `width: ${(100 * share) / widest}%; background: ${colour}` });
  const scores = Object.entries(data.texts.subgroups);
  const rows = variant.subgroups.map((row, place) => ({
    className: row.neglected ? "neglected" : "",
    cells: [
      numeric(place, `${row.by}: ${row.level}`), String(row.rows),
      ...scores.map(([key, [, unit]]) => {
        const [value, low, high] = ["", "_low", "_high"].map((end) => (unit === "%" ? percent(row[key + end], 1) : fixed(row[key + end], column(data.headline).places)));
        return numeric(row[key], value, low && high ? ` (${low} to ${high})` : "");
      }),
      percent(row.share_of_all), percent(row.share_of_confident),
      {
        value: row.share_of_confident / row.share_of_all, text: fixed(row.share_of_confident / row.share_of_all, 2),
        show: () => element("span", { className: "shares" }, bar(row.share_of_all), bar(row.share_of_confident, look(variant).colour)),
      },
    ],
  }));
  const header = ["Subgroup", "Cases", ...scores.map(([, words]) => words), ["Share", "of all cases"], ["Share", "of the most confident 20%"], ["Confident to all", "all in grey"]];
  const text = "Test cases, with 95% intervals. A marked subgroup is rare among the cases that the model is most confident of.";
  fill("subgroups", table("subgroups", { title: "Subgroups", header, rows, text }), variant.neglected.map(note));
}

function drawReferral(variant) {
  const title = "What referral can promise";
  if (!variant.referral) return absent("referral", title, variant.curves ? "thresholds need validation rows" : NOT_TESTED);
  const { lines, fold, rows } = variant.referral;
  const traces = lines.flatMap((each, place) => {
    const color = lines.length > 1 ? COLOURS[place] : look(variant).colour;
    const name = (kind) => inert(lines.length > 1 ? `${each.name}: ${kind}` : kind);
    return [
      { x: inPercent(each.referred), y: inPercent(each.bound), name: name("95% bound"), mode: "lines+markers", marker: { symbol: SYMBOLS[place], size: 7 }, line: { color } },
      { x: inPercent(each.referred), y: inPercent(each.seen), name: name("seen"), mode: "lines", line: { color, dash: "dot", width: 1.3 } },
    ];
  });
  plot("referral", {
    title, traces, height: 360,
    x: { title: "Cases referred to a person (%)", range: [-2, 100] }, y: { title: "Mistakes among the cases accepted (%)", rangemode: "tozero" },
    text: `The bounds hold together with 95% confidence. Fold ${fold}, on ${thousands(rows)} of the test cases${data.status ? ": those that study export calibrates on" : ""}.`,
  });
}

function drawHistogram(variant) {
  if (!variant.curves?.right) return fill("histogram");
  const x = variant.curves.right.map((_, bin) => 5 * bin + 2.5);
  const bars = (name, color) => {
    const total = variant.curves[name].reduce((a, b) => a + b);
    return { type: "bar", name: `${name} (${brief(total)} a fold)`, x, y: variant.curves[name].map((each) => (100 * each) / (total || 1)), marker: { color } };
  };
  plot("histogram", {
    title: "Confidence in right and wrong answers", traces: [bars("right", look(variant).colour), bars("wrong", GREY)], height: 360,
    x: { title: "Probability given to the answer (%)" }, y: { title: "Share of those answers (%)" },
  });
}

function drawVariant() {
  const variants = shown();
  const variant = variants.find((each) => each.id === view.focus) ?? variants[0];
  $("variant").hidden = $("single").hidden = !variant;
  $("training").hidden = !variant || !data.status;
  if (!variant) return;
  offer("focus", variants.map((each) => [each.id, each.label]), variant.id);
  for (const name of document.querySelectorAll(".focused")) name.textContent = variant.label;
  for (const id of ["variant", "single", "training"]) $(id).dataset.of = variant.label;
  fill("about", variant.notes.map(note));
  for (const draw of [drawPaper, drawSubgroups, drawCases, drawReferral, drawHistogram, drawTraining, drawTrials, drawSearch]) draw(variant);
}
