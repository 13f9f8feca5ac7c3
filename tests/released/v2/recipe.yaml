epochs: 3
batch_size: 8
distillation_steps: 6
embedding_size: 8
word_hidden_size: 6
vectors: svd
