// What a journal asks of one variant. The tables and figures come as data.

function drawPaper(variant) {
  fill("paper-tables", (variant.tables ?? []).map((each) => element("div", {}, heading(each.title), printed(each.title, each))));
  const plots = variant.plots ?? [];
  const holder = $("paper-plots");
  while (holder.childElementCount < plots.length) holder.append(element("figure", { id: `figure-${holder.childElementCount + 1}` }));
  [...holder.children].forEach(({ id }, place) => {
    if (!plots[place]) return hide(id);
    const { texts, lines, y_range: range } = plots[place];
    const own = lines.filter((each) => each.style !== "reference");
    const byClass = own.length > 2;
    const traces = lines.map((each, order) => {
      if (each.style === "reference") return reference(each.name, each.x, each.y, order === own.length ? "dash" : "dot");
      const color = byClass ? COLOURS[order % COLOURS.length] : look(variant).colour;
      const style = { color, width: order && !byClass ? 1 : 2.2, dash: order < COLOURS.length ? "solid" : "dash" };
      return { x: each.x, y: each.y, name: inert(each.name), mode: each.style === "points" ? "lines+markers" : "lines", line: style };
    });
    plot(id, { title: texts.title, text: texts.note, traces, height: 420, x: { title: texts.x }, y: { title: texts.y, ...(range && { range }) } });
  });
}
