// The span of each token in the user's text, in UTF-16 code units. `@huggingface/tokenizers` computes none.
const CONTINUATION_PREFIX = "##";
const CHARACTER_WITH_MARKS = /\s|\P{M}\p{M}*|\p{M}+/gu;

// Yield [start, end, replacement length] for each range of `input` that the normalizer `step` maps to `output`.
function* listEdits(step, input, output) {
  if (step.pattern) {
    for (const match of input.matchAll(step.pattern)) yield [match.index, match.index + match[0].length, step.config.content.length];
    return;
  }
  // A Unicode normalizer can compose several characters, such as Hangul jamo, so a range grows until it matches.
  let [start, outputIndex] = [0, 0];
  for (const match of input.matchAll(CHARACTER_WITH_MARKS)) {
    const end = match.index + match[0].length;
    const replacement = end === input.length ? output.slice(outputIndex) : step.normalize(input.slice(start, end));
    if (!output.startsWith(replacement, outputIndex)) continue;
    yield [start, end, replacement.length];
    [start, outputIndex] = [end, outputIndex + replacement.length];
  }
}

// Apply `step` to `aligned`, whose code unit `index` comes from `starts[index]` to `ends[index]` of the user's text.
function applyNormalizer(aligned, step) {
  if (step.normalizers) return step.normalizers.reduce(applyNormalizer, aligned);
  const text = step.normalize(aligned.text);
  if (text === aligned.text) return aligned;
  const [starts, ends] = [new Int32Array(text.length), new Int32Array(text.length)];
  let [inputIndex, outputIndex] = [0, 0];
  const copyUntil = (end) => {
    for (; inputIndex < end; inputIndex++, outputIndex++) {
      starts[outputIndex] = aligned.starts[inputIndex];
      ends[outputIndex] = aligned.ends[inputIndex];
    }
  };
  for (const [start, end, length] of listEdits(step, aligned.text, text)) {
    copyUntil(start);
    const sourceEnd = aligned.ends[end - 1] ?? 0;
    starts.fill(start < end ? aligned.starts[start] : sourceEnd, outputIndex, outputIndex + length);
    ends.fill(sourceEnd, outputIndex, outputIndex + length);
    [inputIndex, outputIndex] = [end, outputIndex + length];
  }
  copyUntil(aligned.text.length);
  return { text, starts, ends };
}

// Return [start, end] in `text` for each of its `tokens`.
function computeSpans(tokenizer, text, tokens) {
  const starts = Int32Array.from({ length: text.length }, (_, index) => index);
  // A character's span includes its marks, so an emoji keeps the variation selector that the normalizer removes.
  const ends = new Int32Array(text.length);
  for (const { 0: characters, index } of text.matchAll(CHARACTER_WITH_MARKS)) ends.fill(index + characters.length, index, index + characters.length);
  const aligned = applyNormalizer({ text, starts, ends }, tokenizer.normalizer);
  const words = tokenizer.pre_tokenizer(aligned.text).values();
  let [cursor, wordEnd] = [0, 0];
  return tokens.map((token) => {
    while (wordEnd <= cursor) {
      const word = words.next().value;
      if (word === undefined) return [text.length, text.length];
      const wordStart = aligned.text.indexOf(word, wordEnd);
      [cursor, wordEnd] = [Math.max(cursor, wordStart), wordStart + word.length];
    }
    const start = cursor;
    if (token === tokenizer.model.unk_token) cursor = wordEnd;
    else cursor += token.length - (token.startsWith(CONTINUATION_PREFIX) ? CONTINUATION_PREFIX.length : 0);
    return [aligned.starts[start], aligned.ends[cursor - 1] ?? text.length];
  });
}
