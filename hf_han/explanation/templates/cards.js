// A document's card. Its sentences have the elements and classes of `render_sentences` in `macros.html`.
const EXCERPT_SENTENCE_COUNT = 5;
const MAX_UNABRIDGED_SENTENCE_COUNT = 8;
const SENTENCES_PER_EXPANSION = 500;
const hasAttention = corpus.sentenceAttentions.some(Boolean); // A linear model has none.
const formatSigned = (value) => `${value < 0 ? "" : "+"}${value.toFixed(2)}`;

// Return the sentences of a document. Text offsets count code points, and word offsets index the corpus.
function listSentences(record, explanationIndex) {
  const firstContribution = record.firstSentenceContribution + explanationIndex * record.sentenceCount;
  let [wordEnd, textEnd, previousWordTextEnd] = [record.firstWord, 0, 0];
  return listIndices(record.sentenceCount).map((index) => {
    const row = record.firstSentence + index;
    const sentence = {
      wordStart: wordEnd,
      wordEnd: (wordEnd += corpus.sentenceLengths[row]),
      textStart: textEnd,
      textEnd: (textEnd = corpus.sentenceEnds[row]),
      previousWordTextEnd,
      isRtl: corpus.isRtl[row],
      attention: corpus.sentenceAttentions[row],
      contribution: corpus.sentenceContributions[firstContribution + index],
    };
    for (let word = sentence.wordStart; word < wordEnd; word++) previousWordTextEnd += corpus.gaps[word] + corpus.lengths[word];
    return sentence;
  });
}

function createWord(text, word, record, explanationIndex) {
  const steps = corpus.contributions[record.firstContribution + explanationIndex * record.wordCount + word - record.firstWord];
  const fraction = steps / corpus.contributionSteps;
  const intensity = Math.round(fraction * corpus.maxIntensity);
  const [attentionIntensity, isUnknown] = [corpus.attentionIntensities[word], corpus.isUnknown[word]];
  if (!intensity && !attentionIntensity && !isUnknown) return text;
  const sign = intensity < 0 ? "negative" : "positive";
  const attention = formatPercentage(corpus.attentions[word] / corpus.attentionSteps);
  const attributes = {
    class: `${sign} c${Math.abs(intensity)} a${attentionIntensity}${isUnknown ? " unknown" : ""}`,
    title: `${formatSigned(fraction * record.scales[explanationIndex])}${hasAttention ? `, attention ${attention}` : ""}`,
  };
  return createElement("span", attributes, text);
}

function createParagraph(sentence, record, explanationIndex, isMatchedWord) {
  record.characters ??= decodeText(record);
  const sliceText = (start, end) => record.characters.slice(start, end).join("");
  const paragraph = createElement("p", { dir: sentence.isRtl ? "rtl" : "ltr" });
  let [cursor, end, parent] = [sentence.textStart, sentence.previousWordTextEnd, paragraph];
  for (let word = sentence.wordStart; word < sentence.wordEnd; word++) {
    const start = end + corpus.gaps[word];
    end = start + corpus.lengths[word];
    if (start === end) continue;
    if (!isMatchedWord[word]) parent = paragraph;
    parent.append(sliceText(cursor, start));
    if (isMatchedWord[word] && parent === paragraph) parent = paragraph.appendChild(createElement("mark", {}));
    parent.append(createWord(sliceText(start, end), word, record, explanationIndex));
    cursor = end;
  }
  paragraph.append(sliceText(cursor, sentence.textEnd));
  paragraph.normalize();
  return paragraph;
}

// Return the `count` strongest sentences, and up to as many that match the search.
function selectSentences(sentences, count, isMatchedWord) {
  if (sentences.length <= MAX_UNABRIDGED_SENTENCE_COUNT) return new Set(sentences);
  const ranked = sentences.toSorted((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
  const matched = ranked.filter(({ wordStart, wordEnd }) => isMatchedWord.subarray(wordStart, wordEnd).includes(1));
  return new Set([...ranked.slice(0, count), ...matched.slice(0, count)]);
}

// `view` has the `explanationIndex`, the `sentenceCount` to show and the search's `isMatchedWord`.
function renderCard(card, documentIndex, view) {
  const record = corpus.documents[documentIndex];
  const { explanationIndex, sentenceCount, isMatchedWord } = view;
  card.innerHTML = corpus.headers[documentIndex][explanationIndex]; // Escaped by the template.
  for (const tab of card.querySelectorAll(".label-tab")) {
    tab.addEventListener("click", () => {
      renderCard(card, documentIndex, { ...view, explanationIndex: Number(tab.value) });
      card.querySelector("[aria-pressed=true]").focus();
    });
  }
  const sentences = record.isBlank ? [] : listSentences(record, explanationIndex);
  const selected = selectSentences(sentences, sentenceCount, isMatchedWord);
  const findMaximum = (name) => sentences.reduce((maximum, sentence) => Math.max(maximum, Math.abs(sentence[name])), 0) || 1;
  const [maxContribution, maxAttention] = ["contribution", "attention"].map(findMaximum);
  sentences.forEach((sentence, index) => {
    if (!selected.has(sentence)) return;
    const { contribution, attention } = sentence;
    const followsGap = index > 0 && !selected.has(sentences[index - 1]);
    const attributes = {
      class: `han-sentence${contribution < 0 ? " han-negative" : ""}${followsGap ? " follows-gap" : ""}`,
      style: `--c:${Math.abs(contribution) / maxContribution};--a:${attention / maxAttention}`,
    };
    const children = [
      createElement("data", { class: "han-by-contribution", value: contribution.toFixed(4) }, formatSigned(contribution)),
      createElement("data", { class: "han-by-attention", value: attention.toFixed(4) }, formatPercentage(attention)),
      createParagraph(sentence, record, explanationIndex, isMatchedWord),
    ];
    card.append(createElement("div", attributes, ...children));
  });
  if (selected.size < sentences.length) {
    const text = `Show ${formatQuantity(sentences.length - selected.size, "weaker sentence")}`;
    card.appendChild(createElement("button", { type: "button", class: "expand" }, text)).addEventListener("click", () => {
      renderCard(card, documentIndex, { ...view, sentenceCount: sentenceCount + SENTENCES_PER_EXPANSION });
    });
  }
  return card;
}
