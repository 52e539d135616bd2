// All test cases of one variant: the list, the plot and the galleries.

const GALLERIES = { errors: "The largest errors", wrong: "Confidently wrong cases", uncertain: "The most uncertain cases" };
const LISTED = 10;

/** From then on the variant stays, even if another becomes the best. */
function pick(variant, row, finding = null) {
  Object.assign(view, { picked: row, finding, focus: variant.id });
  remember();
  const place = listedCases(variant).findIndex((each) => each.row === row);
  const length = view.lengths.get("cases") ?? LISTED;
  if (place >= 0) view.starts.set("cases", place - place % length);
  update(() => drawCaseList(variant), () => drawCase(variant));
  $("case").scrollIntoView({ block: "nearest" });
}
const caseLink = (variant, row, where) => element("button", { className: "link", key: `${where} ${row}`, onclick: () => pick(variant, row) }, data.ids[row]);

/** The list of the cases that the search finds. It starts in the order of the first gallery. */
function caseTable(variant) {
  const { x, y, truth, said, scores = {}, worst = [...x.keys()], places } = variant.cases;
  const wanted = $("find").value.trim().toLowerCase();
  const found = truth ? worst.filter((row) => data.ids[row].toLowerCase().includes(wanted)) : worst;
  const who = (row) => (truth ? [{ value: data.ids[row], text: data.ids[row], show: () => caseLink(variant, row, "list") }, truth[row], said[row]] : []);
  const columns = [...Object.values(scores).map((values) => [values, 2]), [y, places.y], [x, places.x]];
  const rows = found.map((row) => ({
    row, className: truth && row === view.picked ? "picked" : "",
    cells: [...who(row), ...columns.map(([values, decimals]) => numeric(values[row], fixed(values[row], decimals)))],
  }));
  const header = [...(truth ? ["Case", "Truth", "Said"] : []), ...Object.keys(scores), ["Error", data.texts.cases.y], ["Doubt", data.texts.cases.x]];
  return { header, rows, left: truth ? 3 : 0, most: LISTED, sort: [header.length - 2, -1] };
}
const listedCases = (variant) => inOrder("cases", caseTable(variant));

function drawCaseList(variant) {
  const content = caseTable(variant);
  let text = "Click a case or a point to open it.";
  if (!content.rows.length) text = "No case has such an id.";
  if (!variant.cases.truth) {
    const remedy = data.status ? " To see the cases, run study dashboard, or study report --include-images." : "";
    text = data.why_no_cases ?? `This page holds no images or ids, so it can be passed on.${remedy}`;
  }
  fill("case-list", table("cases", { title: "All cases", ...content, text, onSort: () => drawCase(variant) }));
}

function drawGalleries(variant) {
  const { galleries = {} } = variant.cases ?? {};
  const repeats = (name) => name === "wrong" && galleries.wrong.every((row) => galleries.errors.includes(row));
  const filled = Object.entries(GALLERIES).filter(([name]) => galleries[name]?.length && !repeats(name));
  fill("galleries", filled.map(([name, title]) => [
    heading(title), element("div", { className: "gallery" }, galleries[name].map((row) => card(variant, row, caseLink(variant, row, name)))),
  ]));
}

function drawCasePlot(variant) {
  const { cases } = variant;
  const texts = data.texts.cases;
  const [x, y, wrong] = [cases.x, cases.y, cases.wrong].map((values) => values && cases.plotted.map((row) => values[row]));
  const style = { color: look(variant).colour, size: wrong?.map((each) => (each ? 9 : 5)) ?? 6, opacity: 0.6, symbol: wrong?.map((each) => (each ? "x" : "circle")), line: { width: 0 } };
  const points = { x, y, mode: "markers", showlegend: false, hovertemplate: "%{x:.6~g}, %{y:.6~g}<extra></extra>", marker: style };
  const ends = [Math.min(...x), Math.max(...x)];
  const edge = !cases.edge || ends[0] === ends[1] ? [] : [reference("edge of the 90% interval", ends, ends.map((std) => cases.edge * std))];
  const sample = x.length < cases.x.length ? `${thousands(x.length)} of ${thousands(cases.x.length)} test cases, with the largest errors and doubts` : `All ${thousands(x.length)} test cases`;
  plot("cases", {
    title: texts.title, traces: [points, ...edge], height: 380, x: { title: texts.x }, y: { title: texts.y },
    text: `${sample}${variant.crossed || variant.scores.folds < 2 ? "" : `, by the model of fold ${cases.fold}`}. ${texts.note}`,
    onClick: (point) => { if (cases.truth && point.curveNumber === 0) pick(variant, cases.plotted[point.pointIndex]); },
  });
}

function drawCases(variant) {
  $("find").hidden = !variant.cases?.truth;
  $("find").oninput = () => { view.starts.delete("cases"); update(() => drawCaseList(variant), () => drawCase(variant)); };
  $("find").onkeydown = (event) => {
    const [first] = event.key === "Enter" ? listedCases(variant) : [];
    if (first) pick(variant, first.row);
  };
  drawCase(variant);
  drawGalleries(variant);
  if (!variant.cases) { fill("case-list"); return absent("cases", "Single cases", NOT_TESTED); }
  drawCaseList(variant);
  drawCasePlot(variant);
}
