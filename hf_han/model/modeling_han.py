"""The Hierarchical Attention Network of Yang et al. (2016).

Words are embedded, encoded by a bidirectional GRU and pooled by attention into sentence vectors. A second level
encodes and pools those into a document vector, which a linear layer classifies.

A batch is either `input_ids` (or `inputs_embeds`) and `attention_mask`, [documents, sentences, words], or `ragged`, the
same without padding. Attention weights and hidden states are returned in the input's layout: padded with zeros, or
flat. `token_type_ids` are accepted and have no effect, because there are no segment embeddings.

`torch.compile` skips `forward`: the lengths are NumPy arrays, so tracing would take minutes and repeat for each batch.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from hf_han.core.ragged import PAD_ID, UNK_ID, Ragged
from hf_han.model.backends.reference import to_device
from hf_han.model.backends.selection import select_backend
from hf_han.model.configuration_han import HANConfig
from hf_han.model.dropout import apply_dropout
from hf_han.model.level import Level, LevelOutput, get_attributes
from hf_han.model.padded_batch import PaddedBatch


def _skip_compilation(forward: Callable) -> Callable:
    """`torch.compiler.disable`, without the time that its wrapper adds to each call outside `torch.compile`."""
    uncompiled_forward = torch.compiler.disable(forward)

    @functools.wraps(forward)
    def select_forward(*args: Any, **kwargs: Any) -> Any:
        return (uncompiled_forward if torch.compiler.is_compiling() else forward)(*args, **kwargs)

    return select_forward


@dataclass
class HANOutput(ModelOutput):
    last_hidden_state: Tensor | None = None  # The sentence GRU's states.
    pooler_output: Tensor | None = None  # The document vectors.
    word_attentions: Tensor | None = None
    sentence_attentions: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None  # The embeddings, the word GRU's states and `last_hidden_state`.


@dataclass
class HANClassifierOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    word_attentions: Tensor | None = None
    sentence_attentions: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class HANPreTrainedModel(PreTrainedModel):
    config_class = HANConfig
    base_model_prefix = "han"
    accepts_loss_kwargs = False  # The loss is a plain mean, which the Trainer must scale.

    def _init_weights(self, module: nn.Module) -> None:
        # transformers skips loaded weights only for `nn.init` calls on whole parameters.
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.1)
        elif isinstance(module, Level) and module.pooling == "attention":
            nn.init.normal_(module.context, std=0.1)
        elif isinstance(module, nn.GRU | nn.Linear):
            bound = (module.hidden_size if isinstance(module, nn.GRU) else module.in_features) ** -0.5
            for parameter in module.parameters():
                nn.init.uniform_(parameter, -bound, bound)

    def _format_output(self, output: ModelOutput, return_dict: bool | None) -> Any:
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()


class HANModel(HANPreTrainedModel):
    """Encodes documents as vectors."""

    def __init__(self, config: HANConfig) -> None:
        super().__init__(config)
        config.check_values()  # `from_pretrained` sets its keyword arguments after the config's validation.
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size, padding_idx=PAD_ID)
        self.word_level = Level(
            config.embedding_size,
            config.word_hidden_size,
            config.word_num_layers,
            config.word_attention_size,
            config.pooling,
            config.layer_dropout,
        )
        self.sentence_level = Level(
            2 * config.word_hidden_size,
            config.sentence_hidden_size,
            config.sentence_num_layers,
            config.sentence_attention_size,
            config.pooling,
            config.layer_dropout,
        )
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.embeddings = embeddings

    def encode(
        self, batch: Ragged, keep_states: bool = False, word_vectors: Tensor | None = None
    ) -> tuple[LevelOutput, LevelOutput]:
        """Return the outputs of the word level and the sentence level. `word_vectors` replace each id's embedding."""
        table, word_level, sentence_level = get_attributes(self, "embeddings", "word_level", "sentence_level")
        embeddings = table.weight
        index: Any = batch.ids
        batch.validate(len(embeddings))
        run_level = select_backend(self.config.backend, embeddings)
        if word_vectors is not None:
            embeddings, index = self._apply_dropout(word_vectors, "embedding_dropout"), None
        elif self.training or torch.is_grad_enabled():
            unique_ids, index = batch.find_unique_ids(len(embeddings))
            embeddings = self._apply_dropout(table(to_device(unique_ids, embeddings)), "embedding_dropout")
        word_output = run_level(word_level, embeddings, index, batch.sentence_lengths, keep_states)
        sentence_vectors = self._apply_dropout(word_output.pooled, "sentence_dropout")
        return word_output, run_level(sentence_level, sentence_vectors, None, batch.document_lengths, keep_states)

    def _apply_dropout(self, vectors: Tensor, rate_field: str) -> Tensor:
        return apply_dropout(vectors, getattr(self.config, rate_field)) if self.training else vectors

    def compute_outputs(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        inputs_embeds: Tensor | None,
        ragged: Ragged | None,
        output_attentions: bool | None,
        output_hidden_states: bool | None,
        output_last_state: bool,
    ) -> dict[str, Any]:
        """Return the requested fields of `HANOutput` for a batch in either layout."""
        config, padded, word_vectors = self.config, None, None
        if ragged is None:
            (table,) = get_attributes(self, "embeddings")
            padded = PaddedBatch.from_inputs(input_ids, attention_mask, inputs_embeds, table.embedding_dim)
            ragged, word_vectors = padded.ragged, _embed_words(table, padded, input_ids, inputs_embeds)
        elif input_ids is not None or inputs_embeds is not None:
            raise ValueError("Pass only one of input_ids, inputs_embeds and ragged.")
        pad_words, pad_sentences = (padded.pad_words, padded.pad_sentences) if padded else (_keep_flat, _keep_flat)
        if output_hidden_states is None:
            output_hidden_states = vars(config).get("output_hidden_states")
        keep_states = bool(output_hidden_states or output_last_state)
        word_output, sentence_output = self.encode(ragged, keep_states, word_vectors)
        outputs: dict[str, Any] = {"pooler_output": self._apply_dropout(sentence_output.pooled, "document_dropout")}
        if config.output_attentions if output_attentions is None else output_attentions:
            outputs["word_attentions"] = pad_words(word_output.attention_weights)
            outputs["sentence_attentions"] = pad_sentences(sentence_output.attention_weights)
        last_state = pad_sentences(sentence_output.hidden_states) if keep_states else None
        if output_last_state:
            outputs["last_hidden_state"] = last_state
        if output_hidden_states:
            if word_vectors is None:
                word_vectors = F.embedding(to_device(ragged.ids, word_output.pooled), self.embeddings.weight)
            outputs["hidden_states"] = pad_words(word_vectors), pad_words(word_output.hidden_states), last_state
        return outputs

    @_skip_compilation
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        ragged: Ragged | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        token_type_ids: Tensor | None = None,
    ) -> HANOutput | tuple:
        inputs = input_ids, attention_mask, inputs_embeds, ragged
        outputs = self.compute_outputs(*inputs, output_attentions, output_hidden_states, output_last_state=True)
        return self._format_output(HANOutput(**outputs), return_dict)


class HANForSequenceClassification(HANPreTrainedModel):
    """`HANModel` with a linear head: single-label, multi-label or regression, by `config.problem_type`."""

    def __init__(self, config: HANConfig) -> None:
        super().__init__(config)
        self.han = HANModel(config)
        self.classifier = nn.Linear(2 * config.sentence_hidden_size, config.num_labels)
        self.post_init()

    @_skip_compilation
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        ragged: Ragged | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        token_type_ids: Tensor | None = None,
    ) -> HANClassifierOutput | tuple:
        inputs = input_ids, attention_mask, inputs_embeds, ragged
        han, classifier = get_attributes(self, "han", "classifier")
        outputs = han.compute_outputs(*inputs, output_attentions, output_hidden_states, output_last_state=False)
        logits = classifier(outputs.pop("pooler_output"))
        if self.training and labels is not None:  # Neither holds for new weights.
            self.config.value_range = self.config.abstention_threshold = None
        if vars(self.config).get("value_range"):  # A config's attribute lookup is slow enough to show on one text.
            logits = self.config.spec.clip_logits(logits)
        output = HANClassifierOutput(
            None if labels is None else self._compute_loss(logits.float(), labels), logits, **outputs
        )
        return self._format_output(output, return_dict)

    def _compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        config = self.config
        if config.problem_type is None:  # Inferred from the first labels, as in transformers' own models.
            is_multi_label = labels.is_floating_point() or labels.shape == logits.shape
            classification = "multi_label_classification" if is_multi_label else "single_label_classification"
            config.problem_type = "regression" if config.num_labels == 1 else classification
        if config.problem_type == "single_label_classification":
            return F.cross_entropy(logits, labels.view(-1))
        loss_function = F.mse_loss if config.problem_type == "regression" else F.binary_cross_entropy_with_logits
        return loss_function(logits, labels.to(logits.dtype).view_as(logits))


def _embed_words(table: nn.Embedding, padded: PaddedBatch, input_ids: Any, inputs_embeds: Any) -> Tensor | None:
    """Return a vector for each word, or None if each distinct word can be embedded once, which is faster."""
    if inputs_embeds is None:
        if not (table._forward_hooks or table._forward_pre_hooks):  # Hooks, such as Captum's, expect every word.
            return None
        # NEFTune scales its noise by the axes of [documents, words, embedding_size].
        inputs_embeds = table(input_ids.flatten(1) if hasattr(table, "neftune_noise_alpha") else input_ids)
    return padded.select_words(inputs_embeds, table.weight[UNK_ID])


def _keep_flat(values: Any) -> Tensor:
    return values


HANModel.register_for_auto_class("AutoModel")
HANForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")
