// Tokenize and run the model off the page's thread. The first message holds the model, and each later one a text.
const FIRST_SYLLABIC_CODE = 0x900; // As in `tokenization/encoder.py`.

function fetchLibrary({ url, integrity }) {
  return fetch(url, { integrity, referrerPolicy: "no-referrer" }).catch(() => {
    throw new Error(`${url} is unreachable, or is not the pinned file`);
  });
}

async function importLibrary(library) {
  const source = await (await fetchLibrary(library)).text();
  return import(`data:text/javascript,${encodeURIComponent(source)}`);
}

const libraries = Promise.all([
  importLibrary(LIBRARIES.tokenizers),
  importLibrary(LIBRARIES.runtime),
  fetchLibrary(LIBRARIES.wasm).then((response) => response.arrayBuffer()),
]);
libraries.catch(() => {}); // `loadModel` reports the error.
let runtime, session, tokenizer;

async function loadModel({ graph, tokenizerJson }) {
  const [{ Tokenizer }, runtimeModule, wasmBinary] = await libraries;
  runtime = runtimeModule;
  Object.assign(runtime.env.wasm, { wasmBinary, numThreads: 1 });
  tokenizer = new Tokenizer(JSON.parse(tokenizerJson), {});
  session = await runtime.InferenceSession.create(graph);
}

// Return sentences of whole words, as `inference/word_merging.py` does: a word is in the sentence of its first piece.
function mergePieces(tokens, spans, outputs) {
  const sentences = new Map();
  let word;
  tokens.forEach((token, index) => {
    const sentenceIndex = Number(outputs.token_sentences.data[index]);
    if (sentenceIndex < 0) return;
    const [start, end] = spans[index];
    const isContinuation = token.startsWith(CONTINUATION_PREFIX);
    if (!word || (!isContinuation && start >= word.end)) {
      if (!sentences.has(sentenceIndex)) sentences.set(sentenceIndex, []);
      sentences.get(sentenceIndex).push((word = { start, end, share: 0, isUnknown: false }));
    }
    word.end = Math.max(word.end, end);
    word.share += outputs.word_attentions.data[index] * outputs.sentence_attentions.data[sentenceIndex];
    word.isUnknown ||= token === tokenizer.model.unk_token || (isContinuation && token.charCodeAt(token.length - 1) < FIRST_SYLLABIC_CODE);
  });
  return [...sentences.values()].map((words) => {
    const attention = words.reduce((total, { share }) => total + share, 0);
    return { attention, words: words.map(({ share, ...fields }) => ({ ...fields, attention: share / (attention || 1) })) };
  });
}

async function classifyText({ text }) {
  const { ids, tokens } = tokenizer.encode(text, { add_special_tokens: false });
  const createTensor = (values) => new runtime.Tensor("int64", BigInt64Array.from(values, BigInt), [values.length]);
  const outputs = await session.run({ ids: createTensor(ids), lengths: createTensor([ids.length]) });
  return { scores: [...outputs.scores.data], sentences: mergePieces(tokens, computeSpans(tokenizer, text, tokens), outputs) };
}

onmessage = ({ data }) =>
  (data.graph ? loadModel(data) : classifyText(data)).then(
    (result) => postMessage({ result }),
    (error) => postMessage({ error: error.message ?? String(error) }),
  );
