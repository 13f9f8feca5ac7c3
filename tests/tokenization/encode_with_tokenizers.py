"""Print the ids of the JSON list of texts on standard input, with tokenizers 1.x. The argument is a tokenizer.json."""

import json
import sys

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1]).compile()
json.dump([encoding.ids for encoding in tokenizer.encode_batch(json.load(sys.stdin))], sys.stdout)
