// Single test cases: the plot, the list of all, the galleries, and the one that is open.

const GALLERIES = { errors: "The largest errors", wrong: "Confidently wrong cases", uncertain: "The most uncertain cases" };

function pick(variant, row) {
  view.picked = row;
  update(() => drawCaseList(variant), () => drawPicked(variant));
  $("case").scrollIntoView({ block: "nearest" });
}
const caseLink = (variant, row, where) => element("button", { className: "link", key: `${where} ${row}`, onclick: () => pick(variant, row) }, data.ids[row]);

function card({ cases }, row, name) {
  const box = ([className, boxes]) => {
    const [x1, y1, x2, y2] = inPercent(boxes[row]);
    return element("div", { className, style: `left: ${x1}%; top: ${y1}%; width: ${x2 - x1}%; height: ${y2 - y1}%` });
  };
  const src = data.pictures[row];
  const framed = (over) => element("div", { className: "frame" }, element("img", { src, alt: data.ids[row] }), over);
  const overlaid = (overlay) => framed(element("img", { className: "overlay", src: overlay, alt: "" }));
  const frame = src ? cases.overlays[row]?.map(overlaid) ?? framed(Object.entries(cases.boxes).map(box))
    : caption("This file holds the images of the plotted cases. study dashboard shows all.");
  return element("div", { className: "card" }, frame, element("b", {}, name), element("div", {}, `truth ${cases.truth[row]}`), element("div", {}, `said ${cases.said[row]}`));
}

/** A scan's slices come as one picture, each twice as wide as it is high. A slider or the wheel goes through them. */
function sliceViewer(image) {
  const slices = Math.round(2 * image.naturalHeight / image.naturalWidth);
  const label = element("output");
  const show = () => {
    image.style.objectPosition = `0 ${100 * slider.value / Math.max(slices - 1, 1)}%`;
    label.textContent = `Slice ${Number(slider.value) + 1} of ${slices}, from the feet up`;
  };
  const slider = element("input", { type: "range", min: 0, max: slices - 1, ariaLabel: "Slice", oninput: show });
  slider.value = Math.floor(slices / 2);
  image.addEventListener("wheel", (event) => {
    event.preventDefault();
    slider.value = Number(slider.value) + Math.sign(event.deltaY);
    show();
  }, { passive: false });
  show();
  return element("div", { className: "slices" }, image, slider, label);
}

async function explanation(answer) {
  const image = element("img", { src: URL.createObjectURL(await answer.blob()), alt: data.texts.explained });
  await image.decode();
  return [data.texts.has_slices ? sliceViewer(image) : image, caption(data.texts.explained)];
}

/** It takes the server some seconds, so the last one is kept while the page is drawn anew. */
let lastSaliency = {};
function saliencyOf(variant, row) {
  if (!isLive) return caption("study dashboard also shows where the model looked.");
  const address = `${data.pictures[row].replace("image", "saliency")}&variant=${encodeURIComponent(variant.id)}`;
  const key = `${address} ${variant.scores.validation}`;
  if (lastSaliency.key !== key) {
    const holder = element("div", { id: "saliency" }, caption("Working out where the model looked…"));
    const show = async (answer) => (answer.ok ? explanation(answer) : [caption(`No saliency map: ${await answer.text()}`)]);
    fetch(address).then(show, () => [caption("No saliency map: the dashboard does not answer.")]).then((parts) => holder.replaceChildren(...parts));
    lastSaliency = { key, holder };
  }
  return lastSaliency.holder;
}

function drawPicked(variant) {
  if (!variant.cases?.truth?.[view.picked]) return fill("case");
  const opened = element("div", { className: "opened" }, card(variant, view.picked, data.ids[view.picked]), saliencyOf(variant, view.picked));
  fill("case", heading("One case"), opened, caption(data.texts.case_key));
}

function drawCaseList(variant) {
  const { x, y, truth, said } = variant.cases;
  const who = (row) => (truth ? [{ value: data.ids[row], text: data.ids[row], show: () => caseLink(variant, row, "list") }, truth[row], said[row]] : []);
  const rows = x.map((_, row) => ({
    className: truth && row === view.picked ? "picked" : "",
    cells: [...who(row), numeric(y[row], brief(y[row])), numeric(x[row], brief(x[row]))],
  }));
  const header = [...(truth ? ["Case", "Truth", "Said"] : []), ["Error", data.texts.cases.y], ["Doubt", data.texts.cases.x]];
  const anonymous = "This page holds no images or ids, so it can be passed on." +
    (data.status ? " To see the cases, run study dashboard, or study report --include-images." : "");
  fill("case-list", table("cases", {
    title: "All cases", header, rows, left: truth ? 3 : 0, most: 10, sort: [header.length - 2, -1],
    text: truth ? "Click a case, or a point, to see its image, and on the dashboard where the model looked." : anonymous,
  }));
}

function drawCases(variant) {
  const cases = variant.cases;
  const texts = data.texts.cases;
  drawPicked(variant);
  const repeats = (name) => name === "wrong" && cases.galleries.wrong.every((row) => cases.galleries.errors.includes(row));
  const galleries = Object.entries(GALLERIES).filter(([name]) => cases?.galleries?.[name].length && !repeats(name));
  fill("galleries", galleries.map(([name, title]) => [
    heading(title), element("div", { className: "gallery" }, cases.galleries[name].map((row) => card(variant, row, caseLink(variant, row, name)))),
  ]), galleries.length && caption(data.texts.case_key));
  if (!cases) { fill("case-list"); return absent("cases", "Single cases", NOT_TESTED); }
  drawCaseList(variant);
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
