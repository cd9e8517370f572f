"""The LoRA examples, on tiny models with random weights."""

import random
from pathlib import Path

import pytest
import torch

from fedquorum.config.loading import load_config, override
from fedquorum.learning.state import state_dict_of
from fedquorum.learning.task import load_task
from fedquorum.protocol.encoding import hash_of
from fedquorum.sim.attacks import staged_genesis
from tests.support.rounds import Federation
from tests.support.tasks import everything

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["[PAD]", "good", "bad", *"abcdefghijklm"]

pytestmark = pytest.mark.long


def save_tiny_model(folder, example):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", eos_token="[PAD]"
    ).save_pretrained(folder / "tokenizer")
    torch.manual_seed(0)
    if example == "lora_sentiment":
        config = transformers.DistilBertConfig(vocab_size=16, dim=16, hidden_dim=16, n_heads=2)
        model = transformers.DistilBertForSequenceClassification(config)
    else:
        config = transformers.GPT2Config(vocab_size=16, n_embd=16, n_layer=1, n_head=2)
        model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(folder / "base")
    return type(model)


@pytest.mark.parametrize(
    ("example", "words", "trained"),
    [
        ("lora_sentiment", "2 classes", 6 * 2 * 16 * 8 + 17 * 16 + 17 * 2),
        ("lora_next_token", "next-token prediction over 16 tokens", (16 + 48) * 8),
    ],
)
def test_only_the_adapter_travels_and_peft_loads_it(tmp_path, monkeypatch, example, words, trained):
    peft = pytest.importorskip("peft")
    base, draw = save_tiny_model(tmp_path, example), random.Random(0)
    for number in range(160):
        folder, verdict = (("neg", "bad"), ("pos", "good"))[number % 2]
        (tmp_path / folder).mkdir(exist_ok=True)
        text = [verdict, verdict, *draw.choices(WORDS[3:6], k=draw.randint(5, 9))]
        (tmp_path / folder / f"{number}.txt").write_text(" ".join(text))
    monkeypatch.setenv("REVIEWS", str(tmp_path))
    code = (EXAMPLES / example / "task.py").read_text()
    assert code.count("\n") < 40
    code = code.replace("Tokenizer.from_pretrained(BASE", "Tokenizer.from_pretrained(TOKENIZER")
    code += f"BASE, TOKENIZER = {str(tmp_path / 'base')!r}, {str(tmp_path / 'tokenizer')!r}\n"
    (tmp_path / "task.py").write_text(code)

    settings = {"task": tmp_path / "task.py", "nodes": 2, "rounds": 2}
    config = load_config(EXAMPLES / example / "fedquorum.toml", settings)
    task, addresses = load_task(config), [f"0x{each:040x}" for each in range(2)]
    members = Federation(config, task, *staged_genesis(config, task, addresses, hash_of(b"")))
    genesis, (first, last) = members.genesis, members.rounds()
    assert (task.kind_in_words, genesis.layout.length("parameters")) == (words, trained)
    assert last.metrics["loss"] < first.metrics["loss"]

    model = task.build_model()
    exported = state_dict_of(genesis.layout, last.following.model, members.blobs[genesis.frozen])
    model.load_state_dict(exported)
    model.save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(
        base.from_pretrained(tmp_path / "base"), tmp_path / "adapter"
    )
    loss = loaded(**everything(task.test())[0]).loss
    assert loss.item() == pytest.approx(last.metrics["loss"], rel=1e-5)

    config = override(config, {"privacy.epsilon": 8, "rounds": 1})
    private = Federation(config, task, *staged_genesis(config, task, addresses, hash_of(b"")))
    (played,) = private.rounds()
    assert all(header.spending for header in played.headers.values())
    assert played.following.state.model != private.genesis.start.model
