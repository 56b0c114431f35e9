"""A replay draws the same numbers as the first run, and leaves every generator alone."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed, assert_same, seed, skip_on_the_double
from training import repeatable

LAYERS = {
    "dropout": F.dropout,
    "dropout in place": lambda x: F.dropout(x, inplace=True),
    "native dropout": lambda x: torch.native_dropout(x, 0.3, True)[0],
    "channel dropout": F.dropout2d,
    "alpha dropout": lambda x: F.alpha_dropout(x, training=True),
    "rrelu": lambda x: F.rrelu(x, training=True),
    "rrelu in place": lambda x: F.rrelu(x, training=True, inplace=True),
    "attention dropout": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.3),
    "gumbel softmax": lambda x: F.gumbel_softmax(x, hard=True),
    "fractional pooling": lambda x: F.fractional_max_pool2d(x, 2, output_size=4),
    # They do not validate their arguments, which the double would not pass.
    "reparameterised normal": lambda x: torch.distributions.Normal(x, 1, False).rsample(),
    "reparameterised gamma": lambda x: torch.distributions.Gamma(x.exp(), 1, False).rsample(),
    "reparameterised beta": lambda x: torch.distributions.Beta(x.exp(), 2, False).rsample(),
    "LSTM dropout": lambda x: torch.nn.LSTM(8, 8, 2, dropout=0.5).to(x.device)(x[0])[0],
}

# Functions of a tensor of probabilities and a generator.
DRAWS = {
    "rand": lambda p, g: torch.rand(7, generator=g, device=p.device),
    "randn": lambda p, g: torch.randn(100, generator=g, device=p.device),
    # For few numbers the CPU generator makes normals in pairs, and holds the second one back.
    "randn, odd count": lambda p, g: torch.randn(3, generator=g, device=p.device),
    "randn, double": lambda p, g: torch.randn(1, generator=g, device=p.device, dtype=torch.double),
    "randint": lambda p, g: torch.randint(100, (9,), generator=g, device=p.device),
    "randperm": lambda p, g: torch.randperm(50, generator=g, device=p.device),
    "bernoulli": lambda p, g: torch.bernoulli(p, generator=g),
    "bernoulli out=": lambda p, g: torch.bernoulli(p, generator=g, out=p + 1),
    "multinomial": lambda p, g: torch.multinomial(p, 5, generator=g),
    "normal": lambda p, g: torch.normal(p, p, generator=g),
    "poisson": lambda p, g: torch.poisson(p * 9, generator=g),
    "binomial": lambda p, g: torch.binomial(p * 0 + 9, p, generator=g),
    "bernoulli_": lambda p, g: p.clone().bernoulli_(0.3, generator=g),
    "uniform_ of a view": lambda p, g: p.clone()[::2].uniform_(generator=g),
    "exponential_": lambda p, g: torch.empty_like(p).exponential_(generator=g),
    "random_": lambda p, g: p.long().random_(generator=g),
    "cauchy_": lambda p, g: p.clone().cauchy_(generator=g),
    "geometric_": lambda p, g: p.clone().geometric_(0.3, generator=g),
    "log_normal_": lambda p, g: p.clone().log_normal_(generator=g),
}


@pytest.mark.parametrize("name", LAYERS)
def test_random_layer(name, device):
    def program():
        x = torch.randn(2, 3, 8, 8, device=device, requires_grad=True)
        first, second = LAYERS[name](x * 2), LAYERS[name](x * 3)
        (first * second).sum().backward()
        return first, second, x.grad

    assert_matches_stock(program)


@pytest.mark.parametrize("explicit", [False, True], ids=["default", "explicit"])
@pytest.mark.parametrize("name", DRAWS)
def test_replays_between_draws(name, explicit, device):
    if name == "normal" and torch.__version__ < "2.14":
        skip_on_the_double(device, "upstream reads whether the deviations are positive")
    probabilities = torch.rand(40, device=device)
    evicted = []

    def program():
        generator = torch.Generator(device).manual_seed(7) if explicit else None
        drawn, sums = [], []
        for _ in range(3):
            drawn.append(DRAWS[name](probabilities, generator))
            evicted.append(torch.dtr.is_evicted(drawn[-1]))
            sums.append(drawn[0].sum().item())
        return drawn, sums, generator.get_state() if explicit else None

    with repeatable(device):  # Otherwise, multinomial is kept on CUDA.
        assert_matches_stock(program)
    assert all(evicted[-3:])


@pytest.mark.parametrize(
    "disturb",
    [
        lambda generator: generator.manual_seed(99),
        lambda generator: generator.set_state(torch.Generator(generator.device).get_state()),
        lambda generator: torch.manual_seed(99),
    ],
    ids=["reseeded", "state set", "default reseeded"],
)
def test_generator_changed_before_the_replay(disturb, device):
    def program():
        generator = torch.Generator(device).manual_seed(7)
        drawn = [torch.randn(5, generator=g, device=device) for g in (generator, None)]
        disturb(generator)
        return drawn, torch.cat(drawn).tolist(), generator.get_state()

    assert_matches_stock(program)


def test_generator_deleted_before_the_replay(device):
    assert_matches_stock(
        lambda: torch.rand(9, generator=torch.Generator(device).manual_seed(7), device=device)
    )


def test_replay_inside_fork_rng(device):
    def program():
        before = torch.rand(9, device=device)
        with torch.random.fork_rng():
            inside = before + torch.rand(9, device=device)
        return inside * torch.rand(9, device=device)

    assert_matches_stock(program)


def test_a_seed_set_in_the_block_stays():
    expected = torch.rand(9)
    with torch.dtr.check():
        drawn = torch.rand(9)
        torch.manual_seed(1234)
    assert_replayed()
    assert torch.initial_seed() == 1234
    assert not drawn.equal(expected)
    assert_same(torch.rand(9), torch.rand(9, generator=torch.Generator().manual_seed(1234)))


def test_any_tight_budget_replays_or_raises():
    """Saving and restoring a generator takes memory too, and running out then is no crash."""

    def program():
        seed()
        drawn = [torch.randn(256) for _ in range(12)]
        return [tensor.sum().item() for tensor in drawn], torch.rand(1)

    expected, met = program(), 0
    for kibibytes in range(2, 25):
        with contextlib.suppress(torch.OutOfMemoryError):
            with torch.dtr.budget(kibibytes * 1024):
                actual = program()
            assert_same(actual, expected)
            met += torch.dtr.stats().rematerializations > 0
    assert met


def test_dropout_under_a_budget(device):
    def program():
        x = y = torch.randn(256, 256, device=device, requires_grad=True)
        for _ in range(12):
            y = F.dropout(y, 0.1).tanh()
        y.sum().backward()
        return x.grad

    held = torch.cuda.memory_allocated() if device == "cuda" else 0
    assert_matches_stock(program, torch.dtr.budget(held + 10 * 2**18))
