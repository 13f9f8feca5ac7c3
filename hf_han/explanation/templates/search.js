// A term matches consecutive words of the model's own segmentation, so the page needs no tokenizer.
const QUERY_TERM = /["“”](.+?)["“”](?![^\s,;、])|(?:\d,(?=\d)|[^\s,;、])+/gu;
const OUTER_PUNCTUATION = /^\p{P}+|\p{P}+$/gu;
let foldedVocabulary;

// Equate the spellings that the tokenizer equates.
function foldText(text) {
  const lowerCase = text.normalize("NFKC").replaceAll("İ", "i").toLowerCase();
  return lowerCase.replace(/[^ -~]/gu, (character) =>
    /\p{Default_Ignorable_Code_Point}/u.test(character) ? "" : (corpus.foldedCharacters[character] ?? character),
  );
}

// A quoted term is exact. Any other also matches the start of a word.
function parseQuery(query) {
  const terms = [...foldText(query).matchAll(QUERY_TERM)].map(([word, phrase]) => ({
    text: phrase?.trim().replace(/\s+/g, " ") ?? (word.replace(OUTER_PUNCTUATION, "") || word),
    isExact: phrase !== undefined,
  }));
  return terms.filter((term) => term.text);
}

// Return the end of the words from `start` that spell `term`, or 0.
function matchTerm({ text, isExact }, start, documentEnd) {
  let remainder = text;
  for (let index = start; index < documentEnd; index++) {
    const word = foldedVocabulary[corpus.wordIds[index]];
    if (index > start && corpus.gaps[index] && !remainder.startsWith(" ")) return 0;
    remainder = remainder.trimStart();
    if (isExact ? word === remainder : word.startsWith(remainder)) return index + 1;
    if (!remainder.startsWith(word)) return 0;
    remainder = remainder.slice(word.length);
  }
  return 0;
}

// Call `visit(documentIndex, start, end)` for each occurrence of `term`.
function findOccurrences(term, visit) {
  foldedVocabulary ??= corpus.vocabulary.map((word) => (/[^ -~]/.test(word) ? foldText(word) : word));
  const canStart = Uint8Array.from(foldedVocabulary, (word) => word !== "" && (term.text.startsWith(word) || word.startsWith(term.text)));
  const { wordIds } = corpus;
  corpus.documents.forEach(({ firstWord, wordCount }, documentIndex) => {
    for (let start = firstWord; start < firstWord + wordCount; start++) {
      const end = canStart[wordIds[start]] && matchTerm(term, start, firstWord + wordCount);
      if (end) visit(documentIndex, start, end);
    }
  });
}

// Return which documents have every term, which have the query as their id or row number, and which words match.
function searchCorpus(query) {
  const terms = parseQuery(query);
  const termCounts = new Uint32Array(corpus.documents.length);
  const isMatchedWord = new Uint8Array(corpus.wordIds.length);
  terms.forEach((term, termIndex) =>
    findOccurrences(term, (documentIndex, start, end) => {
      if (termCounts[documentIndex] === termIndex) termCounts[documentIndex]++;
      isMatchedWord.fill(1, start, end);
    }),
  );
  const key = query.trim().toLowerCase();
  const unprefixedKey = key.replace(/^(#|row |id )\s*/, "");
  const isKey = (value) => [key, unprefixedKey].includes(value.toLowerCase());
  return {
    isMatchedWord,
    hasTerms: (index) => termCounts[index] === terms.length,
    hasKey: (index) => unprefixedKey !== "" && corpus.documents[index].keys.some(isKey),
  };
}
