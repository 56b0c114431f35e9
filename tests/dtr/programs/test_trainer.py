"""Hugging Face's `Trainer`, unchanged, inside a budget."""

import copy
import os

import pytest
import torch
from training import assert_exact_under_budget, repeatable

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

MODEL = "distilbert/distilgpt2"
BATCH, LENGTH = 4, 128


def load_model():
    """The pretrained model; offline and not cached, its architecture with random weights."""
    offline = os.environ.get("TORCHFORK_OFFLINE") == "1"
    try:
        return transformers.GPT2LMHeadModel.from_pretrained(MODEL, local_files_only=offline)
    except OSError:
        if not offline:
            raise
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))


@pytest.mark.xfail(
    not torch.distributed.is_available(),
    reason="With or without a budget, the Trainer imports DTensor, which needs USE_DISTRIBUTED",
    raises=ModuleNotFoundError,
)
def test_trainer(device, tmp_path):
    pretrained = load_model()
    # Only the first tokens stay in the vocabulary: with all 50,257, the embedding's gradient and
    # the logits outweigh the activations at any batch size that is quick on a CPU.
    pretrained.resize_token_embeddings(1024)
    pretrained.transformer.h[:-1].requires_grad_(False)
    texts = torch.randint(1024, (2 * BATCH, LENGTH))
    arguments = transformers.TrainingArguments(
        tmp_path,
        use_cpu=device == "cpu",
        per_device_train_batch_size=BATCH,
        max_steps=2,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # With more, it would use DataParallel.
    # Copies made before the block: one to find the peak, one for stock, one for the budget.
    models = [copy.deepcopy(pretrained).to(device) for _ in range(3)]
    used = []

    def program():
        used.append(models.pop())
        model = used[-1]
        data = [{"input_ids": text, "labels": text} for text in texts]
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        logged = [(entry["loss"], entry["grad_norm"]) for entry in trainer.state.log_history[:-1]]
        return logged, model.state_dict()

    with repeatable(device):
        logged, _ = assert_exact_under_budget(program, device, share=0.7)
    assert len(logged) == 2
