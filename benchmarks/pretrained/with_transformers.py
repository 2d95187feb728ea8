"""plugrad, with transformers' own BERT brought in by `nn.from_torch` for the hand-written one."""

import torch
import transformers

from benchmarks.pretrained import hub, with_plugrad
from plugrad import nn


class Encoder(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        settings = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        folder = hub.weights(name).parent
        config = transformers.BertConfig(**hub.config(name) | settings)
        self.bert = transformers.BertModel.from_pretrained(
            folder, config=config, add_pooling_layer=False
        )

    def forward(self, tokens, mask):
        x = self.bert(tokens, attention_mask=mask).last_hidden_state
        weights = mask[:, :, None].to(x.dtype)
        return (x * weights).sum(dim=1) / weights.sum(dim=1)


class Library(with_plugrad.Library):
    def pretrained(self, architecture, name):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        example = torch.ones(2, 8, dtype=torch.int64), torch.ones(2, 8, dtype=torch.bool)
        return nn.from_torch(Encoder(name), example)
