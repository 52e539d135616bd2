// The case that is open: its picture, its findings, and where the model looked.

function card(variant, row, name) {
  const { cases } = variant;
  const box = ([className, boxes]) => {
    const [x1, y1, x2, y2] = inPercent(boxes[row]);
    return element("div", { className, style: `left: ${x1}%; top: ${y1}%; width: ${x2 - x1}%; height: ${y2 - y1}%` });
  };
  const src = data.pictures[variant.pictures][row];
  const framed = (over) => element("div", { className: "frame" }, element("img", { src, alt: data.ids[row] }), over);
  const overlaid = (overlay) => framed(element("img", { className: "overlay", src: overlay, alt: "" }));
  const frame = src ? cases.overlays[row]?.map(overlaid) ?? framed(Object.entries(cases.boxes).map(box))
    : caption("This file holds the images of the plotted cases. study dashboard shows all.");
  const scores = Object.entries(cases.scores).map(([label, values]) => `${label} ${fixed(values[row], 2)}`);
  const lines = [`truth ${cases.truth[row]}`, `said ${cases.said[row]}`, ...scores];
  return element("div", { className: "card" }, frame, element("b", {}, name), lines.map((text) => element("div", {}, text)));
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

async function explanation(address, signal) {
  const answer = await fetch(address, { signal }).catch(() => { throw new Error("the dashboard does not answer."); });
  if (!answer.ok) throw new Error(await answer.text());
  const image = element("img", { src: URL.createObjectURL(await answer.blob()), alt: data.texts.explained });
  await image.decode();
  return [data.texts.has_slices ? sliceViewer(image) : image, caption(data.texts.explained)];
}

/** A map takes the server some seconds. So the last is kept while the page is drawn anew, and one that is left is cancelled. */
let lastSaliency = null;
function saliencyOf(variant, row) {
  if (variant.cases.overlays[row] && !data.texts.has_slices) return null; // its card has the outlines already
  if (!isLive) return caption("study dashboard also shows where the model looked.");
  if (view.picked === null) return smallButton("Show where the model looked", "explain", () => pick(variant, row));
  const query = new URLSearchParams({ variant: variant.id, finding: view.finding ?? "" });
  const address = `${data.pictures[variant.pictures][row].replace("image", "saliency")}&${query}`;
  const key = `${address} ${variant.scores.validation}`;
  if (lastSaliency?.key === key) return lastSaliency.holder;

  lastSaliency?.request.abort();
  const holder = element("div", { id: "saliency" }, caption("Working out where the model looked…"));
  const own = lastSaliency = { key, holder, request: new AbortController() };
  const failure = (error) => {
    own.key = null;
    return [caption(`No saliency map: ${error.message}`), smallButton("Try again", "again", () => update(() => drawCase(variant)))];
  };
  explanation(address, own.request.signal).catch(failure).then((parts) => holder.replaceChildren(...parts));
  return holder;
}

function findingsOf(variant, row) {
  const { names, probability, thresholds, thresholds_of: thresholdsOf, called, truth } = variant.cases.findings;
  const explain = (place) => () => pick(variant, row, place);
  const rows = names.map((name, place) => {
    const shares = [probability[row][place], thresholds[thresholdsOf[row]][place]];
    const isPresent = truth[row][place];
    const link = () => (isLive ? element("button", { className: "link", key: `finding ${place}`, onclick: explain(place) }, name) : name);
    return {
      className: isPresent !== null && isPresent !== called[row][place] ? "wrong" : "",
      cells: [
        { value: name, text: name, show: link }, { true: "present", false: "absent", null: "unknown" }[isPresent],
        called[row][place] ? "yes" : "no", ...shares.map((share) => numeric(share, percent(share, 1))),
      ],
    };
  });
  const text = `A finding is called from its own threshold on, which validation rows chose. For a rare finding that lies far under 50%. Wrong calls are marked.${isLive ? " Click a finding for its map." : ""}`;
  const header = ["Finding", "Truth", "Called", "Probability", "Threshold"];
  return element("div", { id: "findings" }, table("findings", { title: `Findings of ${data.ids[row]}`, header, rows, left: 3, sort: [3, -1], text }));
}

/** Until the reader picks one, the first of the list is open. */
function drawCase(variant) {
  const order = variant.cases?.truth ? listedCases(variant).map((each) => each.row) : [];
  const row = view.picked ?? order[0];
  if (variant.cases?.truth?.[row] === undefined) return fill("case");
  const place = order.indexOf(row);
  const step = (text, to) => Object.assign(smallButton(text, text, () => pick(variant, order[to])), { disabled: order[to] === undefined });
  const title = place < 0 ? "One case" : `Case ${thousands(place + 1)} of ${thousands(order.length)}`;
  fill(
    "case", element("div", { className: "titled" }, heading(`${title}, by ${variant.label}`), element("span", {}, step("Previous", place - 1), " ", step("Next", place + 1))),
    card(variant, row, data.ids[row]), caption(data.texts.case_key), saliencyOf(variant, row), variant.cases.findings && findingsOf(variant, row),
  );
}
