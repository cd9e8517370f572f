"""DistilBERT with LoRA tells good film reviews from bad. Only the adapter and the head are sent."""

import os
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

BASE = "distilbert/distilbert-base-uncased"
# bfloat16 halves the memory, but is many times slower on a processor without instructions for it.
PRECISION = torch.float32
# Each node would report its loading of the model.
logging.set_verbosity_error()
logging.disable_progress_bar()


def model():
    base = AutoModelForSequenceClassification.from_pretrained(BASE, dtype=PRECISION)
    lora = LoraConfig(
        task_type="SEQ_CLS", target_modules=["q_lin", "v_lin"], layers_to_transform=[3, 4, 5]
    )
    return get_peft_model(base, lora)


def data():
    files = sorted(Path(os.environ["REVIEWS"]).glob("*/*.txt"))
    # A review's verdict is at its end.
    tokenizer = AutoTokenizer.from_pretrained(BASE, truncation_side="left")
    texts = [file.read_text() for file in files]
    tokens = tokenizer(texts, truncation=True, max_length=64, padding=True, return_tensors="pt")
    return {**tokens, "labels": [int(file.parent.name == "pos") for file in files]}
