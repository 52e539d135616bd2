// The first screen, and the verdict.

const FIRST_NOTES = 3;
const few = (labels) => labels.slice(0, 4).join(", ") + (labels.length > 4 ? ` and ${labels.length - 4} more` : "");

function drawAnswers() {
  const box = ({ question, answer, details }, className = "") =>
    element("div", { className }, heading(question), element("strong", {}, answer), details.map((text) => element("p", {}, text)));
  const none = { question: "Which model", answer: data.status?.state === "running" ? "Not known yet" : "None is named", details: data.verdict };
  fill("answers", data.answers.length ? data.answers.map((each) => box(each)) : box(none, "alone"));
}

/** Those on the winner come first, then those on the data, then those on other variants. */
function drawNotes() {
  const winner = shown().find((variant) => variant.id === data.winner);
  const troubled = new Map();
  for (const variant of shown()) {
    for (const text of variant.notes) troubled.set(text, [...(troubled.get(text) ?? []), variant]);
  }
  const on = (ofWinner) => [...troubled].filter(([, variants]) => variants.includes(winner) === ofWinner)
    .map(([text, variants]) => `${few(variants.map((each) => each.label))}: ${text}.`);
  const notes = [
    shown().length ? null : "The filters hide every variant.",
    winner && data.learned_nothing ? "Even the winner may have learned nothing: on validation rows it does little better than a guess without the images." : null,
    ...on(true), ...data.notes, ...(winner?.neglected ?? []), ...on(false),
  ].filter(Boolean);
  const list = (texts) => element("ul", {}, texts.map((text) => element("li", {}, text)));
  const rest = notes.slice(FIRST_NOTES);
  fill("notes", notes.length && [heading("Beware"), list(notes.slice(0, FIRST_NOTES)), rest.length && folded("notes", `${rest.length} more`, list(rest))]);
  fill("readings", data.readings.length && folded("readings", "How the data was read", list(data.readings)));
}

function drawVerdict() {
  const objective = column(data.objective);
  const filtered = shown().length < data.variants.length ? "The verdict and the summary are of all variants, whatever the filters." : null;
  const meaning = data.terms[objective.label] && `${objective.label} is ${data.terms[objective.label]}.`;
  fill("verdict-text", data.verdict.map((sentence) => element("p", {}, sentence)), filtered && caption(filtered));

  const MOST = 24;
  const all = shown().filter((variant) => variant.interval);
  const variants = all.slice(0, MOST);
  const traces = variants.map((variant) => {
    const { estimate, low, high } = variant.interval;
    const gap = variant.difference;
    const against = gap ? `<br>less the winner: ${brief(gap.estimate)} (${brief(gap.low)} to ${brief(gap.high)})` : "";
    return {
      x: [estimate], y: [variant.id], mode: "markers", marker: marker(variant), showlegend: false,
      error_x: { array: [high - estimate], arrayminus: [estimate - low], color: look(variant).colour, width: 3 },
      hovertemplate: `${inert(variant.label)}: ${brief(estimate)} (${brief(low)} to ${brief(high)})${against}<extra></extra>`,
    };
  });
  const annotations = variants.map((variant, place) => ({ xref: "paper", x: 1, xanchor: "left", y: place, showarrow: false, text: variant.standing ?? "" }));
  plot("ranking", {
    title: `Test ${objective.label}${data.validated && variants.length > 1 ? ", in the order of validation" : ""}`,
    key: "Bars are 95% intervals", traces, height: Math.max(85 + 26 * variants.length, 160), why: "no variant that is shown has finished",
    x: { title: `${axisTitle(data.objective)}, ${objective.sign > 0 ? "lower" : "higher"} is better` }, y: variantAxis(variants),
    layout: { annotations, margin: { l: 10, r: 60, t: 15, b: 10 } },
    text: [
      meaning, "Bars are 95% intervals.",
      variants.length > 1 && "Variants are compared on the same rows, so two bars can overlap although the variants differ.",
      all.length > MOST && `These are the first ${MOST} of ${all.length}; the table has all.`,
    ].filter(Boolean).join(" "),
  });
}
