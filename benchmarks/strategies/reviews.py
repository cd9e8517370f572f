"""A text task: the mean of word embeddings tells Pang and Lee's good film reviews from bad."""

import os
import zlib
from pathlib import Path

import torch
from torch import nn

WORDS, WIDTH, LONGEST = 1 << 14, 8, 512


def model():
    words = nn.EmbeddingBag(WORDS, WIDTH, padding_idx=0)
    nn.init.normal_(words.weight, std=0.1)
    return nn.Sequential(words, nn.Linear(WIDTH, 2))


def data():
    files = sorted(Path(os.environ["REVIEWS"]).glob("*/*.txt"))
    tokens = torch.zeros(len(files), LONGEST, dtype=torch.int64)
    for row, file in zip(tokens, files, strict=True):
        # A review's verdict is at its end.
        words = list(dict.fromkeys(reversed(file.read_bytes().split())))[:LONGEST]
        row[: len(words)] = torch.tensor([1 + zlib.crc32(word) % (WORDS - 1) for word in words])
    return tokens, torch.tensor([int(file.parent.name == "pos") for file in files])
