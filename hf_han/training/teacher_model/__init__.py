"""The option `teacher_model`: a model with its own tokenizer, which reads text."""
