// Filters, the first drawing and, on a dashboard, new data.

function drawFilters() {
  const button = (axis, value) => {
    const key = `${axis}=${value}`;
    const onclick = (event) => {
      if (!view.hidden.delete(key)) view.hidden.add(key);
      event.target.ariaPressed = String(!view.hidden.has(key));
      drawAll();
    };
    return element("button", { ariaPressed: String(!view.hidden.has(key)), onclick, value: key }, value);
  };
  $("filters").replaceChildren(...Object.entries(data.axes).map(([axis, values]) =>
    element("span", { role: "group", ariaLabel: axis }, element("b", {}, axis), values.map((value) => button(axis, value)))));
}

function drawAll() {
  for (const draw of [drawVerdict, drawScores, drawUncertainty, drawShift, drawCost, drawVariant]) draw();
  fill("provenance", Object.entries(data.provenance).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  $("repeat").hidden = $("provenance").hidden;
}

async function follow() {
  try {
    const fresh = await (await fetch(`data?${data.version}&${location.search.slice(1)}`)).json();
    if (fresh) {
      data = fresh;
      drawFilters();
      drawAll();
    }
    $("live").textContent = `live, checked at ${new Date().toLocaleTimeString()}`;
  } catch {
    $("live").textContent = "no answer from study dashboard; showing the last data";
  }
  setTimeout(follow, 2000);
}

$("coverage").value = data.texts.first_coverage;
$("coverage").oninput = drawKept;
$("corruption").onchange = drawShift;
$("focus").onchange = (event) => { view.focus = event.target.value; drawVariant(); };
let drawnWidth = innerWidth;
onresize = () => { if (drawnWidth !== (drawnWidth = innerWidth)) drawAll(); };
drawFilters();
drawAll();
if ("live" in document.body.dataset) follow();
