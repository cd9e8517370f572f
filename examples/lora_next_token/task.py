"""distilgpt2 with LoRA learns to write film reviews. Only the adapter is sent."""

import os
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

BASE = "distilbert/distilgpt2"
# bfloat16 halves the memory, but is many times slower on a processor without instructions for it.
PRECISION = torch.float32
# Each node would report its loading of the model.
logging.set_verbosity_error()
logging.disable_progress_bar()


def model():
    base = AutoModelForCausalLM.from_pretrained(BASE, dtype=PRECISION, use_cache=False)
    return get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))


def data():
    files = sorted(Path(os.environ["REVIEWS"]).glob("*/*.txt"))[::4]
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [file.read_text() for file in files]
    tokens = tokenizer(texts, truncation=True, max_length=64, padding=True, return_tensors="pt")
    # The model shifts the labels, and works out the loss.
    return {**tokens, "labels": tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)}
