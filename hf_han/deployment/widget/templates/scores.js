// The decision and the scores. `model` is `labels.json` merged with `widget.json`, and `scores` is null without a text.
const TOP_LABEL_COUNT = 5;
const MAX_SHORT_DECISION_LENGTH = 24;

const formatScore = (score) => `${(100 * score).toFixed(1)}%`;
const formatValue = (value) => String(Number(value.toPrecision(6)));

function describeModel({ task, labelNames }) {
  if (task === "regression") return "This model predicts a value.";
  return `This model gives ${task === "single" ? "one" : "any"} of ${formatQuantity(labelNames.length, "label")}.`;
}

// Return the `indices` of the predicted labels or else a `title`, and the `reason`. `ranking` is in descending score.
function decideLabels(model, scores, ranking) {
  if (!scores) return { indices: [], title: "–", reason: describeModel(model) };
  if (model.task === "regression") return { indices: [0], reason: "The predicted value." };
  if (model.task === "multi") {
    const indices = ranking.filter((index) => scores[index] >= model.thresholds[index]);
    return { indices, title: "no label", reason: "A label applies if its score reaches its threshold." };
  }
  const threshold = model.abstention_threshold ?? 0;
  return {
    indices: scores[ranking[0]] < threshold ? [] : [ranking[0]],
    title: "no answer",
    reason: threshold ? `The model abstains below a score of ${formatScore(threshold)}.` : `The most probable of ${formatQuantity(scores.length, "label")}.`,
  };
}

function createBar(fraction, threshold) {
  const bar = createElement("div", { class: "bar", style: `--fraction:${fraction}` });
  if (threshold != null) {
    bar.append(createElement("span", { class: "threshold", style: `--fraction:${threshold}`, title: `threshold ${formatScore(threshold)}` }));
  }
  return bar;
}

function createScoreRow(model, scores, index, isChosen) {
  return createElement(
    "div",
    { class: `score${isChosen ? " chosen" : ""}` },
    createElement("bdi", {}, model.labelNames[index]),
    scores ? createElement("data", { value: scores[index] }, formatScore(scores[index])) : "",
    createBar(scores?.[index] ?? 0, model.thresholds?.[index] ?? model.abstention_threshold),
  );
}

function createRangeRow([minimum, maximum], value) {
  const bounds = [minimum, maximum].map((bound) => createElement("span", { class: "han-muted" }, formatValue(bound)));
  return createElement("div", { class: "score chosen" }, createBar((value - minimum) / (maximum - minimum) || 0), ...bounds);
}

function renderScores(model, scores, showsAllLabels) {
  const ranking = listIndices(model.labelNames.length).sort((a, b) => (scores ? scores[b] - scores[a] : 0));
  const { indices, title, reason } = decideLabels(model, scores, ranking);
  const isRegression = model.task === "regression";
  const createName = (index) =>
    isRegression ? createElement("data", { value: scores[0] }, formatValue(scores[0])) : createElement("bdi", {}, model.labelNames[index]);
  const decision = getElement("decision");
  decision.replaceChildren(...(indices.length ? indices.flatMap((index) => [", ", createName(index)]).slice(1) : [title]));
  decision.classList.toggle("undecided", !indices.length);
  decision.classList.toggle("long", decision.textContent.length > MAX_SHORT_DECISION_LENGTH);
  getElement("reason").textContent = reason;
  if (isRegression) {
    getElement("scores").replaceChildren(model.valueRange ? createRangeRow(model.valueRange, scores?.[0]) : "");
    return;
  }
  const chosen = new Set(indices);
  const shown = ranking.filter((index, rank) => showsAllLabels || rank < TOP_LABEL_COUNT || chosen.has(index));
  getElement("scores").replaceChildren(...shown.map((index) => createScoreRow(model, scores, index, chosen.has(index))));
  getElement("more").hidden = !showsAllLabels && shown.length === ranking.length;
  getElement("more").textContent = showsAllLabels ? "Show fewer" : `Show all ${formatQuantity(ranking.length, "label")}`;
}
