// Filters, the theme, the first drawing and, on a dashboard, new data.

/** Variants with no ensemble go by their output's name. */
function chipName(axis, value) {
  if (axis !== "ensemble" || value !== "none") return value;
  const outputs = new Set(data.variants.filter(({ axes }) => axes.ensemble === "none").map(({ axes }) => axes.output));
  return outputs.size === 1 && !data.axes.output ? [...outputs][0] : "no ensemble";
}

function drawFilters() {
  const change = (edit) => () => { edit(); remember(); drawAll(); };
  const chip = (axis, value) => {
    const key = `${axis}=${value}`;
    const onclick = change(() => view.hidden.delete(key) || view.hidden.add(key));
    return element("button", { ariaPressed: String(!isOff(axis, value)), onclick, value: key, key, title: data.terms[value] ?? "" }, chipName(axis, value));
  };
  $("filters").replaceChildren(
    ...Object.entries(data.axes).map(([axis, values]) => element("span", { role: "group", ariaLabel: axis }, element("b", {}, axis), values.map((value) => chip(axis, value)))),
    ...(shown().length < data.variants.length ? [smallButton("Show all", "all", change(() => view.hidden.clear()))] : []),
  );
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
function drawTheme() {
  const theme = document.documentElement.dataset.theme = view.theme ?? (prefersDark.matches ? "dark" : "light");
  $("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  $("theme").onclick = () => { view.theme = theme === "dark" ? "light" : "dark"; remember(); drawTheme(); };
}

function drawStatus(status) {
  $("live").hidden = !status;
  const dated = status?.state === "running" && !isLive ? "When this report was written: " : "";
  if (status && $("live").textContent !== dated + status.text) $("live").textContent = dated + status.text;
  $("live").dataset.state = status?.state;
}

function drawSource() {
  document.title = document.querySelector("h1").textContent = data.name;
  fill("provenance", Object.entries(data.provenance).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  $("repeat").hidden = $("provenance").hidden;
}

/** Each section says which of its panels are absent, and only those that are there get a link. */
function drawSections() {
  const sections = [...document.querySelectorAll("section")].filter((section) => !section.hidden);
  document.querySelector("nav").replaceChildren(...sections.map(({ id, dataset }) => element("a", { href: `#${id}`, key: `to ${id}` }, dataset.link)));
  for (const section of sections) {
    section.querySelector(".absent")?.remove();
    const reasons = new Set([...section.querySelectorAll("[data-absent]")].map((panel) => panel.dataset.absent));
    if (reasons.size) section.append(element("p", { className: "caption absent" }, `Not shown: ${[...reasons].join("; ")}.`));
  }
}

/** Draw some parts anew, and leave the reader where they were. */
function update(...draws) {
  const keyed = () => [...document.querySelectorAll("[data-key]")];
  const focus = document.activeElement?.dataset.key;
  const scrolled = new Map(keyed().filter((each) => each.scrollLeft).map((each) => [each.dataset.key, each.scrollLeft]));
  const main = document.querySelector("main");
  main.style.minHeight = `${main.offsetHeight}px`; // a page that is briefly shorter would scroll up
  for (const draw of [...draws, drawSections]) draw();
  for (const each of keyed()) each.fit?.();
  for (const each of keyed()) if (scrolled.has(each.dataset.key)) each.scrollLeft = scrolled.get(each.dataset.key);
  keyed().find((each) => each.dataset.key === focus)?.focus({ preventScroll: true });
  main.style.minHeight = "";
  if (!waiting.size) document.body.dataset.ready = "";
}

const drawAll = () => update(drawTheme, drawFilters, drawSource, drawAnswers, drawNotes, drawVerdict, drawDifferences, drawScores, drawCost, drawUncertainty, drawShift, drawBudget, drawVariant);

async function follow() {
  const ask = (route) => fetch(`${route}?${data.version}&${location.search.slice(1)}`);
  try {
    let status = await (await ask("status")).json();
    const answer = status.state === "unreadable" ? null : await ask("data");
    if (answer && !answer.ok) status = { state: "unreadable", text: await answer.text() };
    const fresh = answer?.ok && await answer.json();
    if (fresh) {
      if (fresh.identity !== data.identity) Object.assign(view, { picked: null, finding: null, starts: new Map() });
      data = fresh;
      drawAll();
    }
    drawStatus(status.state === "unreadable" ? { ...status, text: `${status.text} The page shows the last data.` } : status);
  } catch {
    drawStatus({ state: "silent", text: "study dashboard does not answer. The page shows the last data." });
  }
  setTimeout(follow, 2000);
}

$("coverage").value = data.texts.first_coverage;
$("coverage").oninput = () => update(drawKept);
$("corruption").onchange = () => update(drawShift);
$("focus").onchange = (event) => { view.focus = event.target.value; remember(); update(drawVariant); };
$("search-fold").onchange = () => update(drawVariant);
let drawnWidth = innerWidth;
onresize = () => { if (drawnWidth !== (drawnWidth = innerWidth)) drawAll(); };
onhashchange = remember;
prefersDark.onchange = drawTheme;
drawStatus(data.status);
drawAll();
if (isLive) follow();
