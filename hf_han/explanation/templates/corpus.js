// Decode what `payload.py` encodes. The scripts of a page are joined into one module.

function decompressElement(id) {
  // `Uint8Array.fromBase64` is hardly faster, and needs a browser of late 2025.
  const binary = atob(getElement(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

async function loadCorpus() {
  const arrayTypes = { uint8: Uint8Array, uint16: Uint16Array, int16: Int16Array, int32: Int32Array, float32: Float32Array };
  const [corpus, buffer] = await Promise.all([decompressElement("metadata").json(), decompressElement("columns").arrayBuffer()]);
  let byteOffset = 0;
  for (const [name, dtype, byteCount] of corpus.columns) {
    corpus[name] = new arrayTypes[dtype](buffer.slice(byteOffset, (byteOffset += byteCount)));
  }
  // Each document's offsets in the columns. Contributions are stored once for each of its explanations.
  const offsets = { firstByte: 0, firstWord: 0, firstSentence: 0, firstContribution: 0, firstSentenceContribution: 0 };
  for (const record of corpus.documents) {
    Object.assign(record, offsets);
    offsets.firstByte += record.byteCount;
    offsets.firstWord += record.wordCount;
    offsets.firstSentence += record.sentenceCount;
    offsets.firstContribution += record.wordCount * record.scales.length;
    offsets.firstSentenceContribution += record.sentenceCount * record.scales.length;
  }
  return corpus;
}

// Return a document's text, indexed by code point.
function decodeText({ firstByte, byteCount }) {
  return [...new TextDecoder("utf-8", { ignoreBOM: true }).decode(corpus.texts.subarray(firstByte, firstByte + byteCount))];
}

const corpus = await loadCorpus().catch((error) => {
  document.querySelector("main").textContent = `The documents could not be read (${error}). The file may be incomplete.`;
  throw error;
});
