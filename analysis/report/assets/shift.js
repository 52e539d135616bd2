// External test sets, and curves against the severity of a corruption.

function drawShift() {
  const { tables, curves } = data.shift;
  const labels = new Set(shown().map((variant) => variant.label));
  const every = tables.external && { ...tables.external, rows: tables.external.rows.filter(([label]) => labels.has(label)) };
  fill("sites", every && [
    ...data.elsewhere.map((text) => element("p", {}, text)),
    ...(tables["winner-external"] ? printed("winner-external", tables["winner-external"]) : []),
    heading("Every variant on every set"), ...printed("external", every),
  ]);
  const names = Object.keys(curves);
  const chosen = names.includes($("corruption").value) ? $("corruption").value : names[0];
  $("corruption").replaceChildren(...names.map((name) => element("option", { selected: name === chosen }, name)));
  $("degraded").hidden = !names.length;
  $("shift").hidden = $("to-shift").hidden = !(names.length || every);
  const texts = { error: "", calibration: "Lower is better.", referred: "A model that knows its limits refers more as its error rises." };
  for (const [key, title] of Object.entries(data.shift.axes)) {
    const traces = drawn().filter((variant) => curves[chosen]?.[variant.id]).map((variant) => {
      const own = curves[chosen][variant.id];
      return line(variant, own.severity, own[key], { mode: "lines+markers" });
    });
    const y = key === "referred" ? { title, range: [0, 1.02], tickformat: ".0%" } : { title, rangemode: "tozero" };
    plot(`degraded-${key}`, { title: `${title} under ${chosen}`, traces, x: { title: "Severity", dtick: 1 }, y, text: texts[key] });
  }
  fill("degraded-table", tables["winner-corruptions"] && printed("winner-corruptions", tables["winner-corruptions"]));
}
