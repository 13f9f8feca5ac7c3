// The list of cards. The URL's fragment holds the controls' state, so Back, reloading and links restore both alike.
const CARDS_PER_PAGE = 30;
const [form, main] = [getElement("filters"), document.querySelector("main")];
const controls = [...form.elements].filter((control) => control.name);
let matchingIndices, isMatchedWord, selectedLabels;

function serializeControls() {
  return String(new URLSearchParams([...new FormData(form)].filter(([, value]) => value)));
}

function setControls(query) {
  const state = new URLSearchParams(query);
  for (const control of controls) {
    if (control.type === "checkbox") control.checked = state.has(control.name);
    else control.value = state.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.value = ""; // A link to an earlier version of the page.
  }
}

function showMoreCards() {
  for (const index of matchingIndices.slice(main.children.length, main.children.length + CARDS_PER_PAGE)) {
    const selectedIndices = selectedLabels.map((label) => corpus.explainedLabels[index].indexOf(label));
    const explanationIndex = selectedIndices.find((selectedIndex) => selectedIndex >= 0) ?? 0;
    const sentenceCount = form.elements.whole.checked || corpus.documents.length === 1 ? SENTENCES_PER_EXPANSION : EXCERPT_SENTENCE_COUNT;
    main.append(renderCard(createElement("article", {}), index, { explanationIndex, sentenceCount, isMatchedWord }));
  }
  getElement("more").hidden = main.children.length === matchingIndices.length;
}

// Mark the selected count in the overview, and show the top words of the selected labels alone.
function updateOverview(activeFilters) {
  const query = String(new URLSearchParams(activeFilters.map(({ name, value }) => [name, value]).sort()));
  for (const button of document.querySelectorAll("td [data-query]")) {
    button.setAttribute("aria-pressed", String(new URLSearchParams([...new URLSearchParams(button.dataset.query)].sort())) === query);
  }
  const sections = [...document.querySelectorAll(".top-words")];
  const selected = sections.filter((section) => selectedLabels.includes(section.querySelector("h2").textContent));
  for (const section of sections) section.hidden = selected.length > 0 && !selected.includes(section);
}

function renderList() {
  const activeFilters = Object.entries(corpus.filters)
    .map(([name, filter]) => ({ ...filter, name, value: form.elements[name].value }))
    .filter(({ value }) => value);
  // The last filters are the most specific ones.
  selectedLabels = activeFilters.filter(({ name }) => name !== "status").map(({ options, value }) => options[value]).reverse();
  const query = form.elements.search.value;
  const search = searchCorpus(query);
  const filtered = corpus.sortOrders[Number(form.elements.sort.value)].filter((index) =>
    activeFilters.every(({ indices, value }) => indices[index].includes(Number(value))),
  );
  matchingIndices = [...new Set([...filtered.filter(search.hasKey), ...filtered.filter(search.hasTerms)])];
  isMatchedWord = search.isMatchedWord;

  const total = formatQuantity(corpus.documents.length, "document");
  const isFiltered = activeFilters.length > 0 || query !== "";
  getElement("shown").value = isFiltered ? `${formatCount(matchingIndices.length)} of ${total}` : total;
  getElement("clear").hidden = !isFiltered;
  main.replaceChildren();
  showMoreCards();
  updateOverview(activeFilters);
}

function scrollToListStart() {
  const { top } = getElement("results").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) getElement("results").scrollIntoView();
}

function applyControls(continuesTyping) {
  const url = Object.assign(new URL(location.href), { hash: serializeControls() });
  history[continuesTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping: continuesTyping }, "", url);
  renderList();
  scrollToListStart();
}

function restoreState() {
  setControls(location.hash.slice(1));
  renderList();
}

document.addEventListener("click", ({ target }) => {
  const [link, topWord] = [target.closest("[data-query]"), target.closest(".top-words button")];
  if (link) setControls(`${link.dataset.query}${form.elements.whole.checked ? "&whole" : ""}`);
  if (topWord) {
    form.elements.search.value = getElement("words").value = `"${topWord.value}"`;
    renderPlots();
  }
  if (link || topWord) applyControls(false);
});
form.addEventListener("input", ({ target }) => applyControls(target.type === "search"));
form.addEventListener("submit", (event) => event.preventDefault());
getElement("more").addEventListener("click", showMoreCards);
addEventListener("popstate", restoreState);
// In one column, a long overview would push the mistakes far down.
if (getComputedStyle(document.body).display !== "grid") {
  for (const details of document.querySelectorAll("aside details:not(:first-child)")) details.open = false;
}
form.elements.whole.parentElement.hidden = corpus.documents.every((record) => record.sentenceCount <= MAX_UNABRIDGED_SENTENCE_COUNT);
restoreState();
document.body.classList.add("loaded");
