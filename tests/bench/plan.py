"""What is measured: the models with their sizes, and the contenders."""

from dataclasses import dataclass, replace
from enum import Enum


@dataclass(frozen=True)
class Model:
    """A model of the zoo, at a size where activations take most of a step's memory.

    `dtype` is that of the weights. With `autocast`, forward runs under autocast to bfloat16.
    """

    title: str
    zoo_name: str
    sizes: dict
    shares: tuple[float, ...]
    traceable: bool = True
    dtype: str = "float32"
    autocast: bool = False


MODELS = {
    "resnet50": Model(
        "ResNet-50",
        "resnet",
        {"batch": 8, "image": 192, "layers": (3, 4, 6, 3), "classes": 1000},
        shares=(0.5, 0.25),
    ),
    # With the real vocabulary, the logits alone take a quarter of the memory of a step this short.
    "gpt2": Model(
        "GPT-2 (narrow)",
        "gpt2",
        {"batch": 6, "length": 256, "width": 256, "depth": 8, "heads": 4, "vocabulary": 2048},
        shares=(0.5, 0.25),
    ),
    "llama": Model(
        "Llama, 50,000 words",
        "llama",
        {"batch": 4, "length": 256, "width": 64, "hidden": 176, "depth": 16, "vocabulary": 50_000},
        shares=(0.35,),
    ),
    "unet": Model(
        "U-Net", "unet", {"batch": 4, "image": 192, "width": 16, "depth": 4}, shares=(0.5,)
    ),
    # Each batch has another graph, so a compiler would start anew in every step.
    "lstm": Model(
        "LSTM", "lstm", {"batch": 128, "width": 256, "length": 100}, (0.45,), traceable=False
    ),
    "treelstm": Model(
        "TreeLSTM",
        "treelstm",
        {"batch": 128, "width": 256, "leaves": 64},
        shares=(0.45,),
        traceable=False,
    ),
    # A compiler would unroll 16,000 operators.
    "wave": Model("Wave equation", "wave", {"batch": 1, "side": 128, "steps": 1600}, (0.5,), False),
}


class Kind(str, Enum):
    STOCK = "stock"
    UNUSED = "unused"
    UNREACHED = "unreached"
    NO_NUMBER = "no-number"
    BUDGET = "budget"
    MATCHED = "matched"
    CHECKPOINT = "checkpoint"
    SELECTIVE = "selective"
    REMAT = "remat"
    COMPILED = "compiled"
    SAVE_ON_CPU = "save-on-cpu"


_TITLES = {
    Kind.STOCK: "Stock",
    Kind.UNUSED: "Wheel installed, DTR unused",
    Kind.UNREACHED: "DTR, budget never reached",
    Kind.NO_NUMBER: "DTR, no number",
    Kind.SAVE_ON_CPU: "save_on_cpu",
    Kind.BUDGET: "DTR at {share:.0%}",
    Kind.MATCHED: "DTR at the memory of {rival}",
    Kind.CHECKPOINT: "Per-block checkpoints",
    Kind.SELECTIVE: "Selective checkpoints",
    Kind.REMAT: "torch-remat",
    Kind.COMPILED: "torch.compile, activation_memory_budget={share:g}",
}
DTR_KINDS = (Kind.UNREACHED, Kind.NO_NUMBER, Kind.BUDGET, Kind.MATCHED)
NEVER_REACHED = 1 << 50
NO_NUMBER = -1


@dataclass(frozen=True)
class Contender:
    """One way to run a step. Only ``BUDGET`` and ``COMPILED`` have a share.

    ``per_block`` compiles each of the model's blocks rather than the whole model. ``rival`` is
    the contender whose memory ``MATCHED`` is given; if ``tight``, only what that one allocates.
    Any other kind may have its loss ``chunked``, or be ``compiled``: by blocks or ``whole``, with
    an ``activation_memory_budget`` of ``saving``.
    """

    kind: Kind
    share: float | None = None
    per_block: bool = False
    rival: "Contender | None" = None
    tight: bool = False
    compiled: bool = False
    chunked: bool = False
    whole: bool = False
    saving: float = 1.0

    @property
    def title(self) -> str:
        rival = self.rival and self.rival.title.lower()
        title = _TITLES[self.kind].format(share=self.share, rival=rival)
        marks = {"per block": self.per_block, "tight": self.tight}
        how = " whole" * self.whole + f" with {self.saving:g}" * (self.saving < 1)
        marks |= {f"compiled{how}": self.compiled, "chunked loss": self.chunked}
        own = [mark for mark, holds in marks.items() if holds and mark not in (rival or "")]
        return ", ".join([title, *own])

    @property
    def needs_fork(self) -> bool:
        return self.kind is Kind.UNUSED or self.kind in DTR_KINDS

    @property
    def is_plain_budget(self) -> bool:
        """Whether it differs from DTR at a budget never reached only in its budget."""
        return self.kind in (Kind.BUDGET, Kind.MATCHED) and not (self.compiled or self.chunked)

    def and_match(self, tight: bool = False) -> tuple["Contender", "Contender"]:
        """This contender, and DTR at its memory."""
        partitioned = self.kind is Kind.COMPILED
        return self, Contender(
            Kind.MATCHED,
            rival=self,
            tight=tight,
            compiled=self.compiled or partitioned,
            chunked=self.chunked,
            whole=partitioned and not self.per_block,
        )

    @property
    def without_budget(self) -> "Contender":
        """Of one that is ``compiled``: the same program with no budget."""
        return Contender(Kind.COMPILED, self.saving, per_block=not self.whole)


@dataclass(frozen=True)
class Form:
    """How long to measure. ``compiled`` gives each model's activation memory budgets."""

    rounds: int
    extra_shares: tuple[float, ...]
    compiled: dict[str, tuple[float, ...]]
    compile_per_block: bool = False


# Compiling a whole model takes over a minute on two cores, for each budget. GPT-2's blocks are
# alike, so there one compiled block serves them all.
SHORT = Form(rounds=3, extra_shares=(), compiled={"gpt2": (1.0, 0.5)}, compile_per_block=True)
LONG = Form(
    rounds=12,
    extra_shares=(0.85, 0.7, 0.35),
    compiled={name: (1.0, 0.5, 0.25) for name, model in MODELS.items() if model.traceable},
)


def _on_gpt2(form: Form) -> list[Contender]:
    _, matched = Contender(Kind.COMPILED, 0.5, form.compile_per_block).and_match()
    fifth = Contender(Kind.BUDGET, 0.2, compiled=True, whole=matched.whole)
    both = [replace(each, saving=0.5) for each in (matched, fifth)]
    whole = replace(fifth, whole=True)
    return [matched, fifth, *both, *[whole.without_budget, whole] * form.compile_per_block]


def _on_llama(_: Form) -> list[Contender]:
    return [
        *Contender(Kind.CHECKPOINT, chunked=True).and_match(),
        Contender(Kind.BUDGET, 0.35, compiled=True),
        *Contender(Kind.CHECKPOINT, compiled=True).and_match(),
        *Contender(Kind.CHECKPOINT, compiled=True, chunked=True).and_match(),
    ]


_OF_ONE_MODEL = {"gpt2": _on_gpt2, "llama": _on_llama}


def contenders_for(name: str, form: Form, kinds: list[Kind]) -> list[Contender]:
    """The chosen contenders and those they are compared with, each after those it depends on."""
    wanted = {Kind.STOCK, *kinds}
    if Kind.MATCHED in wanted:
        wanted.add(Kind.CHECKPOINT)
    shares = sorted({*MODELS[name].shares, *form.extra_shares}, reverse=True)
    # Two rivals keep the products of layers, which is not where these others have their memory.
    networks = MODELS[name].traceable and name != "llama"
    everyone = [
        *map(Contender, (Kind.STOCK, Kind.UNUSED, Kind.UNREACHED)),
        *[Contender(Kind.NO_NUMBER)] * (name == "gpt2"),
        *(Contender(Kind.BUDGET, share) for share in shares),
        *Contender(Kind.CHECKPOINT).and_match(),
        *([Contender(Kind.SELECTIVE), *Contender(Kind.REMAT).and_match()] * networks),
        *(
            Contender(Kind.COMPILED, share, form.compile_per_block)
            for share in form.compiled.get(name, ())
        ),
        *_OF_ONE_MODEL.get(name, lambda form: [])(form),
    ]
    return [each for each in everyone if {each.kind, (each.rival or each).kind} <= wanted]
