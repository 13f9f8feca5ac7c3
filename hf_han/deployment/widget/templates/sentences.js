// The text with its attention. The elements and the layout are those of `explanation/highlights.py`.
const RTL_LETTERS = "\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc";
const RTL_WORD = new RegExp(`[${RTL_LETTERS}]+`, "g");
const LTR_WORD = new RegExp(`(?:(?![${RTL_LETTERS}])[\\p{L}\\p{Nl}\\p{No}])+`, "gu");
const RTL_START = /^[^\S\ufeff]*[\u061c\u200f\u202b\u2067]/;
const DIRECTION_OPENER = /[\u061c\u200e\u200f\u202a\u202b\u202d\u202e\u2066-\u2068]/;
const MIN_RTL_FRACTION = 0.4;

const sumValues = (values) => values.reduce((total, value) => total + value, 0);
const findMaximum = (values) => values.reduce((maximum, value) => Math.max(maximum, value), 0) || 1;

// Blank out line breaks and replace control characters, keeping every offset.
function escapeText(text) {
  return text
    .replace(/<br ?\/?>|[\t-\r\x85\u2028\u2029]/gi, (match) => " ".repeat(match.length))
    .replace(/\p{Cc}/gu, (character) => (character < " " ? String.fromCharCode(0x2400 + character.charCodeAt(0)) : "\ufffd"));
}

// Return the offset at which each sentence ends. An opening direction mark belongs to the sentence that follows it.
function listSentenceEnds(text, sentences) {
  return sentences.map(({ words }, index) => {
    if (index + 1 === sentences.length) return text.length;
    let end = sentences[index + 1].words[0].start;
    while (end > words.at(-1).end && DIRECTION_OPENER.test(text[end - 1])) end--;
    return end;
  });
}

// `dir="auto"` would take the direction of the first word, which may be a Latin name.
function listDirections(sentenceTexts) {
  const [rtlCounts, ltrCounts] = [RTL_WORD, LTR_WORD].map((pattern) => sentenceTexts.map((text) => text.match(pattern)?.length ?? 0));
  const rtlTotal = sumValues(rtlCounts);
  const isRtlDocument = rtlTotal >= MIN_RTL_FRACTION * (rtlTotal + sumValues(ltrCounts));
  return sentenceTexts.map((text, index) => {
    const [rtlCount, ltrCount] = [rtlCounts[index], ltrCounts[index]];
    const hasRtlWords = isRtlDocument ? rtlCount > 0 || ltrCount === 0 : rtlCount >= Math.max(ltrCount, 1);
    return rtlTotal && (hasRtlWords || RTL_START.test(text)) ? "rtl" : "ltr";
  });
}

function createSentences(userText, sentences) {
  const text = escapeText(userText);
  const ends = listSentenceEnds(text, sentences);
  const directions = listDirections(ends.map((end, index) => text.slice(ends[index - 1], end)));
  const computeEmphasis = (word, sentence) => word.attention * Math.sqrt(sentence.attention);
  const maxEmphasis = findMaximum(sentences.flatMap((sentence) => sentence.words.map((word) => computeEmphasis(word, sentence))));
  const maxAttention = findMaximum(sentences.map(({ attention }) => attention));
  const fragment = new DocumentFragment();
  let cursor = 0;
  sentences.forEach((sentence, index) => {
    const paragraph = createElement("p", { dir: directions[index] });
    for (const word of sentence.words) {
      const intensity = Math.round((MAX_INTENSITY * computeEmphasis(word, sentence)) / maxEmphasis);
      const attributes = { class: `a${intensity}${word.isUnknown ? " unknown" : ""}`, title: `attention ${formatPercentage(word.attention)}` };
      paragraph.append(text.slice(cursor, word.start), createElement("span", attributes, text.slice(word.start, (cursor = word.end))));
    }
    paragraph.append(text.slice(cursor, (cursor = ends[index])));
    const share = createElement("data", { value: sentence.attention }, formatPercentage(sentence.attention));
    fragment.append(createElement("div", { class: "han-sentence", style: `--a:${sentence.attention / maxAttention}` }, share, paragraph));
  });
  return fragment;
}

// The rule of `inference/unknown_words.py`.
function formatWarning(sentences) {
  const words = sentences.flatMap((sentence) => sentence.words);
  const unknownCount = words.filter((word) => word.isUnknown).length;
  if (!words.length) return "Unreliable: this text has no words.";
  if (2 * unknownCount <= words.length && unknownCount <= 0.3 * words.length + 2) return "";
  return `Unreliable: ${formatCount(unknownCount)} of ${formatCount(words.length)} words are unknown to the model.`;
}
