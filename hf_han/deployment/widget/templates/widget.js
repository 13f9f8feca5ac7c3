// Load the model into the worker, and keep the page in step with the text box.
const BLANK_TEXT = /^[\p{White_Space}\x1c-\x1f]*$/u; // Python's `str.isspace`.
const [main, textBox] = [document.querySelector("main"), getElement("text")];
let model, worker;
let [scores, showsAllLabels] = [null, false];

async function fetchFile(name) {
  // Revalidate, because a cached tokenizer of an earlier publish would give wrong scores with a new model.
  const response = await fetch(name, { cache: "no-cache" });
  if (response.ok) return response;
  const hint = [401, 403, 404].includes(response.status) ? "; a private Space needs you to be signed in, with its cookies allowed" : "";
  throw new Error(`${name} returned HTTP ${response.status}${hint}`);
}

const fetchText = async (name) => (await fetchFile(name)).text();

// Only one call may be pending.
function callWorker(message) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
    worker.postMessage(message);
  });
}

function showMessage(id, message) {
  Object.assign(getElement(id), { textContent: message, hidden: !message });
}

async function loadSettings() {
  model = Object.assign(...(await Promise.all(["labels.json", "widget.json"].map(fetchText))).map((json) => JSON.parse(json)));
  const [namespace, name] = model.repoId.split("/");
  document.title = model.repoId;
  getElement("model").href = model.modelUrl;
  getElement("model").replaceChildren(createElement("span", {}, `${namespace}/`), name);
  for (const example of model.examples) {
    const button = createElement("button", { type: "button", dir: "auto", value: example }, example);
    getElement("examples").appendChild(button).addEventListener("click", () => {
      textBox.value = example;
      updatePage();
    });
  }
  textBox.value ||= model.examples[0] ?? "";
  renderScores(model, null, showsAllLabels);
}

async function startWorker() {
  // A data URL has an opaque origin: the libraries cannot read this Space, and their CDN does not learn its name.
  worker = new Worker(`data:text/javascript,${encodeURIComponent(await fetchText("worker.js"))}`, { type: "module" });
  const failure = new Promise((_, reject) => (worker.onerror = (event) => reject(new Error(event.message ?? "the worker did not start"))));
  const files = Promise.all([fetchFile("model.onnx").then((response) => response.arrayBuffer()), fetchText("tokenizer.json")]);
  await Promise.race([failure, files.then(([graph, tokenizerJson]) => callWorker({ graph, tokenizerJson }))]);
}

function renderResult(text, result, milliseconds) {
  const sentences = result?.sentences ?? [];
  const wordCount = sumValues(sentences.map(({ words }) => words.length));
  const counts = [formatQuantity(sentences.length, "sentence"), formatQuantity(wordCount, "word")];
  getElement("status").textContent = result ? [...counts, `${formatCount(Math.ceil(milliseconds))} ms`].join(" · ") : "";
  renderScores(model, (scores = result?.scores), showsAllLabels);
  showMessage("warning", result ? formatWarning(sentences) : "");
  getElement("sentences").replaceChildren(createSentences(text, sentences));
  getElement("attention").hidden = !sentences.length;
  for (const button of getElement("examples").children) button.ariaPressed = button.value === text;
}

async function classifyText(text) {
  // `length` counts an emoji twice.
  const characterCount = text.length - (text.match(/[\udc00-\udfff]/g)?.length ?? 0);
  if (characterCount > MAX_CHARACTERS) {
    throw new Error(`This text has ${formatCount(characterCount)} characters, and this page takes up to ${formatCount(MAX_CHARACTERS)}. Shorten it.`);
  }
  return BLANK_TEXT.test(text) ? null : callWorker({ text });
}

// While a text is in the worker, further edits wait, and only the last one is classified.
async function updatePage() {
  if (main.ariaBusy === "true") return;
  main.ariaBusy = true;
  let text;
  while (text !== (text = textBox.value.toWellFormed())) {
    const startTime = performance.now();
    const result = await classifyText(text).catch((error) => ({ error }));
    showMessage("error", result?.error?.message ?? "");
    renderResult(text, result?.error ? null : result, performance.now() - startTime);
  }
  main.ariaBusy = false;
}

textBox.addEventListener("input", updatePage);
getElement("more").addEventListener("click", () => renderScores(model, scores, (showsAllLabels = !showsAllLabels)));
try {
  await Promise.all([loadSettings(), startWorker()]);
  main.ariaBusy = false;
  updatePage();
} catch (error) {
  getElement("status").textContent = "";
  showMessage("error", `The model could not be loaded: ${error.message}. Reload the page to try again.`);
}
