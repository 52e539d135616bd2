// External test sets, and curves against the severity of a corruption.

function drawShift() {
  const { tables, curves } = data.shift;
  const labels = new Set(shown().map((variant) => variant.label));
  const every = tables.external && { ...tables.external, rows: tables.external.rows.filter(([label]) => labels.has(label)) };
  const winner = shown().some((variant) => variant.id === data.winner);
  const ofWinner = (name, title) => winner && tables[name] && printed(name, title, tables[name]);
  fill("copies", ofWinner("winner-copies", "The chosen model, with and without copies"));
  fill("sites", every && [
    winner && data.elsewhere.map((text) => element("p", {}, text)),
    ofWinner("winner-external", "The chosen model on each set"), ofWinner("winner-external-classes", "By set, and class or finding"),
    printed("external", "Every variant on every set", every),
  ]);
  if (!every) absent("sites", "Scores on an external set", data.status ? "study test RUN TABLE adds one" : "the table has no such split");
  const names = Object.keys(curves);
  fill("degraded-table", ofWinner("winner-corruptions", "The chosen model on degraded images"));
  $("degraded").hidden = !names.length;
  delete $("degraded").dataset.absent;
  if (!names.length) return data.status && absent("degraded", "Scores on degraded images", "study test RUN --corrupt adds them");
  const chosen = names.includes($("corruption").value) ? $("corruption").value : names[0];
  offer("corruption", names.map((name) => [name, name]), chosen);
  const texts = { error: "", calibration: "Lower is better.", referred: "A model that knows its limits refers more as its error rises." };
  for (const [key, title] of Object.entries(data.shift.axes)) {
    const traces = drawn().filter((variant) => curves[chosen]?.[variant.id]).map((variant) => {
      const own = curves[chosen][variant.id];
      return line(variant, own.severity, own[key], { mode: "lines+markers" });
    });
    const y = key === "referred" ? { title, range: [0, 1.02], tickformat: ".0%" } : { title, rangemode: "tozero" };
    plot(`degraded-${key}`, { title: `${title} under ${chosen}`, traces, x: { title: "Severity", dtick: 1 }, y, text: texts[key], why: NONE_DRAWN });
  }
}
