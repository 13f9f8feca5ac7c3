# The setting of Yang et al. (2016), without the default recipe's additions. They searched the learning rate on validation data.
subwords: false
min_count: 6
vectors: word2vec
embedding_size: 200
word_hidden_size: 50
word_attention_size: 100
sentence_hidden_size: 50
sentence_attention_size: 100
batch_size: 64
similar_lengths: true
optim: sgd  # With momentum 0.9.
learning_rate: 0.04
embedding_rate: 1
word_dropout: 0
embedding_dropout: 0
layer_dropout: 0
adversarial: 0
evidence: false
distillation_steps: 0
self_training_rounds: 0
refit: false
