// Tables that sort, fit the page, explain their terms and download as CSV.
// A header is a text or [text, unit]. A row is { cells, className }. A cell is a text, or { value, text, show }:
// what it sorts by, what is downloaded, and a function that makes what is shown, if that is more than the text.

const numeric = (value, text, after = "") => ({ value, text: text + after, show: () => [text, after && element("small", {}, after)] });
const named = (variant) => ({ value: variant.label, text: variant.label, show: () => [swatch(variant), variant.label] });
const textOf = (cell) => cell.text ?? cell;
const NUMBER = /^[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?( |%|,|$)/;

function sortValue(cell) {
  if (typeof cell !== "string") return cell.value;
  return cell === "" ? null : NUMBER.test(cell) ? parseFloat(cell.replace(/,(?=\d)/g, "")) : cell;
}

/** As the reader has sorted that table, or else by its own `sort`. */
function inOrder(name, { rows, sort = [] }) {
  const [by, direction] = view.sorts.get(name) ?? sort;
  if (by === undefined) return rows;
  const collator = new Intl.Collator("en", { numeric: true });
  return rows.map((row) => [sortValue(row.cells[by] ?? ""), row]).sort(([x], [y]) => {
    if (x == null || y == null) return (x == null) - (y == null);
    return direction * (typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y));
  }).map(([, row]) => row);
}

// What may follow a number in a cell, and the columns that it gets in a saved table.
const SPREADS = [
  [/^(\S+) ± (\S+)$/, ["standard deviation over fits"]],
  [/^(\S+) \((\S+) to (\S+)\)$/, ["95% interval from", "95% interval to"]],
];

/** A column is its name and then its cells. Returns one column for each number in a cell. */
function withSpreadsApart([name, ...cells]) {
  const [pattern, meanings] = SPREADS.find(([each]) => cells.some((cell) => each.test(cell))) ?? [];
  if (!pattern) return [[name, ...cells]];
  const parts = cells.map((cell) => cell.match(pattern)?.slice(1) ?? [cell]);
  return [name, ...meanings.map((meaning) => `${name}, ${meaning}`)].map((own, place) => [own, ...parts.map((each) => each[place] ?? "")]);
}

function saveTable(name, owner, header, rows, left) {
  const columns = header.flatMap((label, place) => {
    const own = [label, ...rows.map((row) => textOf(row.cells[place]))];
    return place < left ? [own] : withSpreadsApart(own);
  });
  if (owner) columns.unshift(["Variant", ...rows.map(() => owner)]);
  saveCsv(owner ? `${name} ${owner}` : name, columns[0].map((_, line) => columns.map((own) => own[line])));
}

/** Text that a spreadsheet would run as a formula gets a leading apostrophe. */
function saveCsv(name, lines) {
  const isFormula = (text) => /^\s*[=+\-@]/.test(text) && !/^[-+][\d.][-+\d.e%±() ]*(to [-+\d.%)]+)?$/.test(text);
  const quoted = (text) => `"${isFormula(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const content = lines.map((cells) => `${cells.map(quoted).join(",")}\n`).join("");
  save(`${name}.csv`, URL.createObjectURL(new Blob(["\uFEFF", content], { type: "text/csv" })));
}

/** The first `left` columns hold words. At first `most` rows are shown, in the order `sort`: [column, direction]. */
function table(name, { title = "", text = "", header, rows, left = 1, most = 50, sort = [], explain = false, onSort }) {
  const holder = element("div", { className: "scroll", key: `${name} scroll` });
  const toTop = smallButton("Back to the first", `${name} top`, () => update(() => { view.starts.delete(name); draw(); }));
  const longer = smallButton("", `${name} more`, () => update(() => { view.lengths.set(name, 4 * length()); draw(); }));
  const length = () => view.lengths.get(name) ?? most;
  const side = (place) => (place < left ? "left" : "");

  function head(place) {
    const [by, direction] = view.sorts.get(name) ?? sort;
    const [label, unit] = [header[place]].flat();
    const onclick = () => update(() => {
      view.sorts.set(name, [place, by === place ? -direction : 1]);
      view.starts.delete(name);
      draw();
      onSort?.();
    });
    const onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      onclick();
    };
    const ariaSort = by === place ? (direction > 0 ? "ascending" : "descending") : null;
    const title = termsIn([label]).map((each) => each.join(": ")).join("\n");
    const properties = { className: side(place), key: `${name} ${place}`, tabIndex: 0, onclick, onkeydown, ariaSort, title };
    return element("th", properties, element("span", {}, label), unit ? element("small", {}, unit) : null);
  }

  function draw(parts = 1) {
    const start = view.starts.get(name) ?? 0;
    const visible = inOrder(name, { rows, sort }).slice(start, start + length());
    const places = header.map((_, place) => place);
    const size = Math.ceil((header.length - left) / parts);
    const columns = Array.from({ length: parts }, (_, part) => [...places.slice(0, left), ...places.slice(left).slice(part * size, (part + 1) * size)]);
    const cell = (row, place) => element("td", { className: side(place) }, row.cells[place].show?.() ?? textOf(row.cells[place]));
    holder.replaceChildren(...columns.filter((own, part) => !part || own.length > left).map((own) => element("table", {},
      element("thead", {}, element("tr", {}, own.map(head))),
      element("tbody", {}, visible.map((row) => element("tr", { className: row.className ?? "" }, own.map((place) => cell(row, place))))))));
    longer.textContent = `Show more (${thousands(start + visible.length)} of ${thousands(rows.length)})`;
    longer.hidden = start + visible.length >= rows.length;
    toTop.hidden = !start;
  }

  /** A table that is too wide is set tighter, and then goes on below. On a phone it scrolls instead. */
  holder.fit = () => {
    const overflows = () => holder.scrollWidth > holder.clientWidth + 1;
    if (overflows()) holder.classList.add("tight");
    for (let parts = 2; overflows() && !isNarrow() && parts <= header.length - left; parts++) draw(parts);
  };
  draw();
  const names = header.map((each) => withUnit(...[each].flat()));
  const download = smallButton("Download CSV", `${name} csv`, () => saveTable(name, ownerOf(holder), names, inOrder(name, { rows, sort }), left));
  const terms = termsIn([...names, ...rows.slice(0, most).flatMap((row) => row.cells.slice(0, left).map(textOf))]);
  return [
    element("div", { className: "titled" }, heading(title), download), holder, longer, toTop, text && caption(text),
    terms.length > 0 && (explain ? element("div", { className: "caption", style: "max-width: none" }, termList(terms)) : folded(`${name} terms`, "What the terms mean", termList(terms))),
  ].filter(Boolean);
}

/** A table that comes as finished text. On a phone only one column stays in view, so that one takes all the words. */
function printed(name, title, { header, units, rows, left, caption: text }) {
  const joined = isNarrow() ? left : 1;
  const join = (cells) => [cells.slice(0, joined).filter(Boolean).join(", "), ...cells.slice(joined)];
  return table(name, {
    title, text, left: left - joined + 1,
    header: join(header).map((label, place) => [label, units[place + joined - 1]]), rows: rows.map((cells) => ({ cells: join(cells) })),
  });
}
