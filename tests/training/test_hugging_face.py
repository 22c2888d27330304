"""Models of transformers and peft, from the sites' training to the operator's file."""

import copy

import pytest

from fedgrove import InvalidInput

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def peft(torch):
    torch.manual_seed(0)
    return pytest.importorskip("peft")


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def federate(torch, federation, operator):
    """Move two copies of a model apart, take them through a round, and download the result."""
    from tests.training.torch_sites import together

    def run(model, path, **options):
        branch, models = federation(2), [model, copy.deepcopy(model)]
        for parameter in (each for site in models for each in site.parameters()):
            if parameter.requires_grad:
                parameter.data += 0.1 * torch.randn_like(parameter)
        together(branch.clients(), models, **options)
        operator.download(branch.id, next(operator.aggregations(branch.id)).id, path)

    return run


def assert_same_logits(torch, first, second, **inputs):
    inputs["input_ids"] = torch.tensor([[2, 5, 6, 3], [2, 7, 8, 3]])
    torch.testing.assert_close(first.eval()(**inputs).logits, second.eval()(**inputs).logits)


LAYERS = {"target_modules": ["query", "value"]}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("Lora", {}),
        ("Lora", {"use_dora": True}),
        ("Lora", {"bias": "all", "lora_bias": True}),
        ("Lora", {"target_modules": ["word_embeddings", "query"], "modules_to_save": ["pooler"]}),
        ("Lora", {"trainable_token_indices": {"word_embeddings": [5, 7]}}),
        ("TrainableTokens", {"target_modules": ["word_embeddings"], "token_indices": [5]}),
        ("IA3", {}),
        ("LoHa", LAYERS),
        ("LoKr", LAYERS),
        ("OFT", LAYERS | {"oft_block_size": 4}),
        ("BOFT", LAYERS),
        ("HRA", LAYERS),
        ("FourierFT", {"n_frequency": 20}),
        ("LNTuning", {"target_modules": ["LayerNorm"]}),
        ("PromptTuning", {"num_virtual_tokens": 3}),
        ("PrefixTuning", {"num_virtual_tokens": 3}),
    ],
)
def test_a_downloaded_adapter_is_the_sites_model(
    torch, peft, transformers, small_bert, federate, tmp_path, method, settings
):
    def base():
        torch.manual_seed(0)  # Not every method trains the head, which starts at random.
        return transformers.AutoModelForSequenceClassification.from_pretrained(small_bert)

    config = getattr(peft, f"{method}Config")(task_type="SEQ_CLS", **settings)
    model = peft.get_peft_model(base(), config, adapter_name="ward")
    model.peft_config["ward"].save_pretrained(tmp_path)
    federate(model, tmp_path / "adapter_model.safetensors", only="trainable")
    assert_same_logits(torch, model, peft.PeftModel.from_pretrained(base(), tmp_path))


@pytest.mark.parametrize("only", [None, "trainable", lambda _, tensor: tensor.requires_grad])
def test_an_adapter_with_tied_saved_modules_loads_in_peft_and_in_torch(
    torch, peft, transformers, federate, tmp_path, only
):
    from safetensors.torch import load_file

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    base = transformers.LlamaForCausalLM(config)
    lora = peft.LoraConfig(modules_to_save=["embed_tokens"], ensure_weight_tying=True)
    lora.save_pretrained(tmp_path)
    first, second, fresh = (peft.get_peft_model(copy.deepcopy(base), lora) for _ in range(3))
    federate(first, tmp_path / "adapter_model.safetensors", only=only)
    assert_same_logits(torch, first, peft.PeftModel.from_pretrained(base, tmp_path))
    federate(second, tmp_path / "other.safetensors", only=only)
    state = load_file(tmp_path / "other.safetensors")
    assert not fresh.load_state_dict(state, strict=False).unexpected_keys
    assert_same_logits(torch, second, fresh)


@pytest.mark.parametrize("as_state_dict", [False, True])
def test_a_pattern_that_misses_the_head_names_it(
    peft, transformers, small_bert, federation, as_state_dict
):
    from fedgrove.torch import exchange

    base = transformers.AutoModelForSequenceClassification.from_pretrained(small_bert)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS"))
    sent, (client,) = model.state_dict() if as_state_dict else model, federation(1).clients()
    for only in ("*lora_*", lambda name, _: "lora_" in name):
        with pytest.raises(InvalidInput, match=r"classifier.modules_to_save.default.weight"):
            exchange(client, sent, 1, only=only)
    exchange(client, sent, 1, only="*lora_*", keep_local="*.classifier")
    assert all("lora_" in name for name in client.latest())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_whole_model_with_tied_weights_loads_in_transformers_and_safetensors(
    torch, transformers, small_bert, federate, tmp_path, dtype
):
    from safetensors.torch import load_model

    kind = transformers.AutoModelForMaskedLM
    model, fresh = (kind.from_pretrained(small_bert, dtype=dtype) for _ in range(2))
    model.config.save_pretrained(tmp_path)
    federate(model, tmp_path / "model.safetensors")
    load_model(fresh, tmp_path / "model.safetensors")
    assert_same_logits(torch, model, fresh)
    assert_same_logits(torch, model, kind.from_pretrained(tmp_path))
