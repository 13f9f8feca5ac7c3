// Print the ids of the JSON list of texts on standard input. The argument is a tokenizer.json.
const { readFileSync } = require("node:fs");
const { Tokenizer } = require("@huggingface/tokenizers");

const readJson = (file) => JSON.parse(readFileSync(file, "utf8"));
const tokenizer = new Tokenizer(readJson(process.argv[2]), {});
console.log(JSON.stringify(readJson(0).map((text) => tokenizer.encode(text).ids)));
