import pytest

from hf_han.core.errors import use_flag_names
from hf_han.training.options import resolve_options


def test_flags_override_the_recipe_which_overrides_the_defaults(tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text("pooling: max\nlearning-rate: 1e-2\nnum_train_epochs: 7\nbf16: true")
    options = resolve_options({"recipe": recipe, "pooling": "attention", "epochs": None})
    assert (options.pooling, options.learning_rate, options.epochs) == ("attention", 0.01, 7)
    assert options.training_args == {"bf16": True}
    for name in "paper", "imdb-large":
        assert resolve_options({"recipe": name}).vectors == "word2vec"


@pytest.mark.parametrize(
    ("name", "value"), [("epochs", 0), ("epochs", 2.5), ("pooling", "sum"), ("evidence", "no"), ("recipe", "x")]
)
def test_invalid_option_is_named_as_parameter_or_flag(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        resolve_options({name: value})
    with use_flag_names(), pytest.raises(ValueError, match=f"^--{name}"):
        resolve_options({name: value})
