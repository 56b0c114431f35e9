"""Transformers, all with dropout on."""

import functools

import torch
import torch.nn.functional as F
from torch import nn

from zoo.workload import Workload, draw


class Transformer(Workload):
    """``nn.Transformer`` translating padded sentences of varying length."""

    def __init__(self, batch=8, width=32, depth=3, vocabulary=64):
        super().__init__()
        self.batch, self.vocabulary = batch, vocabulary
        self.embed = nn.Embedding(vocabulary, width, padding_idx=0)
        self.position = nn.Parameter(torch.randn(48, width))
        self.net = nn.Transformer(width, 4, depth, depth, 4 * width, batch_first=True)
        self.head = nn.Linear(width, vocabulary)

    def sample(self):
        source, target = (
            torch.randint(1, self.vocabulary, (self.batch, draw(32, 48))) for _ in range(2)
        )
        for sentence in source:
            sentence[draw(16, 48) :] = 0
        return source, target

    def encode(self, tokens):
        return self.embed(tokens) + self.position[: tokens.shape[1]]

    def forward(self, source, target):
        given, expected = target[:, :-1], target[:, 1:]
        decoded = self.net(
            self.encode(source),
            self.encode(given),
            tgt_mask=self.net.generate_square_subsequent_mask(given.shape[1], given.device),
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        return F.cross_entropy(self.head(decoded).flatten(0, 1), expected.flatten())


class LanguageModel(Workload):
    def __init__(self, net, batch, length):
        super().__init__()
        self.net, self.batch, self.length = net, batch, length

    def sample(self):
        return (torch.randint(self.net.config.vocab_size, (self.batch, self.length)),)

    def forward(self, tokens):
        return self.net(input_ids=tokens, labels=tokens, use_cache=False).loss


class GPT2(LanguageModel):
    """Hugging Face's GPT-2 with random weights."""

    def __init__(self, batch=4, length=64, width=64, depth=4, heads=4, vocabulary=128):
        from transformers import GPT2Config, GPT2LMHeadModel

        config = GPT2Config(
            vocab_size=vocabulary,
            n_positions=length,
            n_embd=width,
            n_layer=depth,
            n_head=heads,
            bos_token_id=0,
            eos_token_id=0,
        )
        net = GPT2LMHeadModel(config)
        net.loss_type = "ForCausalLM"  # The default, which is otherwise chosen with a warning.
        super().__init__(net, batch, length)

    def blocks(self):
        return self.net.transformer.h


class Reformer(LanguageModel):
    """Hugging Face's Reformer: hashed attention, in reversible layers with their own backward."""

    def __init__(self, batch=4, width=32, vocabulary=64):
        from transformers import ReformerConfig, ReformerModelWithLMHead

        config = ReformerConfig(
            vocab_size=vocabulary,
            hidden_size=width,
            feed_forward_size=4 * width,
            attn_layers=["local", "lsh"] * 2,
            num_attention_heads=2,
            attention_head_size=width // 2,
            num_buckets=4,
            num_hashes=2,
            local_attn_chunk_length=16,
            lsh_attn_chunk_length=16,
            lsh_attention_probs_dropout_prob=0.05,
            axial_pos_shape=(8, 16),
            axial_pos_embds_dim=(width // 2, width // 2),
            max_position_embeddings=128,
            is_decoder=True,
        )
        net = ReformerModelWithLMHead(config)
        net.loss_type = "ForCausalLM"
        # Each layer reseeds torch from the operating system, to repeat its dropout in backward.
        # Drawing that seed from torch instead makes two runs comparable.
        for layer in net.reformer.encoder.layers:
            for seed in ("attention_seed", "feed_forward_seed"):
                setattr(layer, f"_init_{seed}", functools.partial(_reseed, layer, seed))
        super().__init__(net, batch, length=128)


def _reseed(layer, attribute):
    seed = draw(0, 2**31)
    setattr(layer, attribute, seed)
    torch.manual_seed(seed)
