// What a journal asks of one variant. The tables and figures come as data.

function drawPaper(variant) {
  for (const id of ["paper-tables", "wide-tables"]) $(id).dataset.of = variant.published;
  const panels = (wide) => (variant.tables ?? []).filter((each) => each.header.length > 4 === wide)
    .map((each) => element("div", {}, printed(each.title, each.title, each)));
  fill("paper-tables", panels(false));
  fill("wide-tables", panels(true));
  if (!variant.tables) absent("paper-tables", "Scores with intervals", "it has not finished all its folds");
  const plots = variant.plots ?? [];
  const figures = () => [...$("paper-plots").querySelectorAll("[id^=figure-]")];
  while (figures().length < plots.length) $("referral").before(element("figure", { id: `figure-${figures().length + 1}` }));
  figures().forEach(({ id }, place) => {
    if (!plots[place]) return fill(id);
    $(id).dataset.of = variant.published;
    const { texts, lines, y_range: range } = plots[place];
    const own = lines.filter((each) => each.style !== "reference");
    const byClass = own.length > 2;
    const traces = lines.map((each, order) => {
      if (each.style === "reference") return reference(each.name, each.x, each.y, order === own.length ? "dash" : "dot");
      const color = byClass ? COLOURS[order % COLOURS.length] : look(variant).colour;
      const style = { color, width: order && !byClass ? 1 : 2.2, dash: order < COLOURS.length ? "solid" : "dash" };
      return { x: each.x, y: each.y, name: inert(each.name), mode: each.style === "points" ? "lines+markers" : "lines", line: style };
    });
    plot(id, { title: texts.title, text: texts.note, traces, height: 360, x: { title: texts.x }, y: { title: texts.y, ...(range && { range }) } });
  });
}
