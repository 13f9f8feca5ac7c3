// The paper's histograms of the attention on a word, one for each label.
const BIN_COUNT = 20;
const MAX_PLOTTED_GROUPS = 12;
const PLOT = { width: 280, height: 160, left: 48, right: 266, top: 8, bottom: 122 };
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

// Return [name, the attention steps of each occurrence] for the groups in which `term` is most frequent.
function collectAttentions(term) {
  const { options, indices } = corpus.filters.true ?? corpus.filters.predicted;
  const groups = options.map((name) => [name, []]);
  findOccurrences({ ...term, isExact: true }, (documentIndex, start, end) => {
    for (const index of indices[documentIndex]) groups[index][1].push(sumValues(corpus.attentions.subarray(start, end)));
  });
  const frequent = groups.toSorted((a, b) => b[1].length - a[1].length).slice(0, MAX_PLOTTED_GROUPS);
  return groups.filter((group) => group[1].length && frequent.includes(group));
}

function createHistogram(shares, maxAttention, maxShare) {
  const { width, height, left, right, top, bottom } = PLOT;
  const createText = (x, y, anchor, text, attributes = {}) => createElement("text", { x, y, "text-anchor": anchor, ...attributes }, text);
  const ticks = [0, 0.5, 1].flatMap((fraction) => {
    const [x, y] = [left + fraction * (right - left), bottom - fraction * (bottom - top)];
    return [
      createElement("line", { x1: left, x2: right, y1: y, y2: y }),
      createText(left - 5, y + 4, "end", formatPercentage(fraction * maxShare)),
      createText(x, bottom + 15, "middle", `${fraction * maxAttention}${fraction === 1 && maxAttention < 1 ? "+" : ""}`),
    ];
  });
  const barWidth = (right - left) / BIN_COUNT;
  const bars = shares.map((share, bin) => {
    const barHeight = (share / maxShare) * (bottom - top);
    const attributes = { x: left + bin * barWidth, y: bottom - barHeight, width: barWidth - 1, height: barHeight };
    return createElement("rect", attributes, createElement("title", {}, `${formatPercentage(share)} of the occurrences`));
  });
  const axisTitles = [
    createText((left + right) / 2, height - 6, "middle", "attention within the sentence"),
    createText(-(top + bottom) / 2, 10, "middle", "occurrences", { transform: "rotate(-90)" }),
  ];
  return createElement("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ...ticks, ...bars, ...axisTitles);
}

// The histograms of one word share their axes.
function createPlot(term) {
  const title = createElement("h2", {}, createElement("bdi", {}, term.text));
  const groups = collectAttentions(term);
  if (!groups.length) return [title, "No document has this word."];
  const sorted = Uint32Array.from(groups.flatMap(([, steps]) => steps)).sort();
  const percentile = sorted[Math.floor(0.99 * sorted.length)] / corpus.attentionSteps;
  const maxAttention = [0.1, 0.2, 0.5].find((limit) => percentile < limit) ?? 1;
  const histograms = groups.map(([, steps]) => {
    const counts = Array(BIN_COUNT).fill(0);
    const stepsPerBin = Math.round((maxAttention * corpus.attentionSteps) / BIN_COUNT);
    for (const step of steps) counts[Math.min(Math.floor(step / stepsPerBin), BIN_COUNT - 1)]++;
    return counts.map((count) => count / steps.length);
  });
  const maxShare = Math.ceil(10 * Math.max(...histograms.flat())) / 10;
  const figures = groups.map(([name, steps], index) => {
    const mean = sumValues(steps) / steps.length / corpus.attentionSteps;
    const statistics = createElement("small", {}, `${formatQuantity(steps.length, "occurrence")}, mean ${mean.toFixed(2)}`);
    const caption = createElement("figcaption", {}, createElement("bdi", {}, name), " ", statistics);
    return createElement("figure", {}, caption, createHistogram(histograms[index], maxAttention, maxShare));
  });
  return [title, createElement("div", { class: "plots" }, ...figures)];
}

function renderPlots() {
  if (getElement("attention").open) getElement("plots").replaceChildren(...parseQuery(getElement("words").value).flatMap(createPlot));
}

getElement("words").value = corpus.initialWords.join(" ");
getElement("words").addEventListener("input", renderPlots);
getElement("attention").addEventListener("toggle", renderPlots);
