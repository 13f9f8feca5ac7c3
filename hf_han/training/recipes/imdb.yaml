# han-imdb: two networks and a linear model, distilled into a small one. Give it the unlabelled reviews too:
#   hf-han train --recipe imdb --train stanfordnlp/imdb --unlabelled stanfordnlp/imdb --output-dir out/han-imdb
label_names: {neg: negative, pos: positive, 0: negative, 1: positive}
validation_fraction: 0.05
max_vocabulary: 56000
word2vec_size: 64
word_hidden_size: 32
epochs: 4
distillation_steps: 1500
teachers: 2
self_training_rounds: 2
self_training_epochs: 2
half_precision: true
compress: true
student_hidden_size: 16
student_embedding_size: 30
student_steps: 12000
