import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the torch extra is not installed")


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """The folder of a real BERT, with a tokenizer, at a size that trains in a moment."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "wound", "healed", "fever", "worse"]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    settings = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    settings |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=2, initializer_range=0.2, **settings
    )
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)
