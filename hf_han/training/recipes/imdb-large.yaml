# The recipe `imdb` with a larger network and more teachers, for accuracy alone.
label_names: {neg: negative, pos: positive, 0: negative, 1: positive}
validation_fraction: 0.05
vectors: word2vec
embedding_size: 194
word_hidden_size: 64
epochs: 5
distillation_steps: 1500
adversarial: 3
teachers: 3
self_training_rounds: 2
self_training_epochs: 2
