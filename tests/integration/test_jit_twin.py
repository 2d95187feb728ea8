"""Whatever a user does between calls, a jitted program matches a twin that never compiles."""

import hypothesis
import numpy as np
import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import plugrad as pg
from plugrad import nn, optim
from plugrad.optim import modules as m


class Trainer:
    def __init__(self, jit):
        pg.random.seed(0)
        layers = nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Dropout(0.3), nn.Linear(3, 1)
        self.model = nn.Sequential(*layers).to(pg.float64)
        params = self.model.parameters()
        # The preset compiles its own update, so the twin spells it out.
        self.opt = (
            optim.Adam(params, 0.01, eps=0.01)
            if jit
            else optim.Modular(params, m.Adam(eps=0.01), m.LR(0.01))
        )
        self.compiled = {
            f: pg.jit(getattr(self, f)) for f in ("step", "accumulate", "predict") if jit
        }
        self.random_state = pg.random.default_generator().state_dict()
        self.outputs, self.saved = [], None

    def predict(self, x):
        with pg.no_grad():
            return self.model(x)

    def accumulate(self, x):
        loss = ((self.model(x) - 1) ** 2).mean()
        loss.backward()
        return loss.detach()

    def step(self, x):
        loss = self.accumulate(x)
        self.opt.step()
        self.opt.zero_grad()
        return loss

    def call(self, name, x, compiled):
        function = getattr(self, name)
        self.outputs.append((self.compiled.get(name, function) if compiled else function)(x))

    def everything(self):
        grads = [param.grad for param in self.model.parameters()]
        moments = [dict(sorted(slots.items())) for slots in self.opt.state.values()]
        return self.outputs, dict(self.model.state_dict()), grads, moments, self.random_state


class Twins(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.trainers = Trainer(jit=True), Trainer(jit=False)
        self.rng, self.batch_size = np.random.default_rng(0), 4

    def both(self, action):
        """Do the same to each, each with its own position in the random stream."""
        generator = pg.random.default_generator()
        for trainer in self.trainers:
            generator.load_state_dict(trainer.random_state)
            action(trainer)
            trainer.random_state = generator.state_dict()

    def call(self, name, compiled):
        x = pg.tensor(self.rng.normal(size=(self.batch_size, 2)))
        self.both(lambda trainer: trainer.call(name, x, compiled))

    def change(self, action):
        """A change matters only to a trace that already exists, and shows in the next call."""
        if not self.trainers[0].outputs:
            self.call("step", compiled=True)
        self.both(action)
        self.call("step", compiled=True)

    @rule(name=st.sampled_from(["step", "accumulate", "predict"]), compiled=st.booleans())
    def run(self, name, compiled):
        self.call(name, compiled)

    @rule()
    def switch_mode(self):
        self.change(lambda t: t.model.train(not t.model.training))

    @rule()
    def freeze_or_thaw(self):
        self.change(lambda t: t.model[0].requires_grad_(not t.model[0].weight.requires_grad))

    @rule(activation=st.sampled_from([nn.Tanh, nn.Sigmoid]))
    def replace_the_activation(self, activation):
        self.change(lambda t: t.model.__setitem__(2, activation()))

    @precondition(lambda self: self.trainers[0].saved is None)
    @rule()
    def replace_the_head(self):
        def replace(trainer):
            trainer.model[4] = nn.Linear(3, 1).to(pg.float64)
            trainer.opt.add_param_group({"params": trainer.model[4].parameters()})

        self.change(replace)

    @rule()
    def save_or_load(self):
        def either(trainer):
            owners = trainer.model, trainer.opt
            if trainer.saved is None:
                trainer.saved = [owner.state_dict() for owner in owners]
            else:
                for owner, state in zip(owners, trainer.saved, strict=True):
                    owner.load_state_dict(state)

        self.change(either)

    @rule(lr=st.floats(0, 0.1))
    def set_the_learning_rate(self, lr):
        self.change(lambda t: t.opt.param_groups[0].update(lr=lr))

    @rule()
    def change_the_batch_size(self):
        self.batch_size = 9 - self.batch_size
        self.call("step", compiled=True)

    @rule(seed=st.integers(0, 9))
    def reseed(self, seed):
        self.change(lambda t: pg.random.seed(seed))

    @invariant()
    def they_match(self):
        def compare(ours, theirs):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-8, atol=1e-10)

        pg.tree_map(compare, *(trainer.everything() for trainer in self.trainers))


def explore(examples, steps, start=Twins, **options):
    checks = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    chosen = settings(max_examples=examples, stateful_step_count=steps, **checks, **options)
    run_state_machine_as_test(start, settings=chosen)


pytestmark = pytest.mark.filterwarnings("ignore:jit.* has been traced")


def test_every_kind_of_change_in_turn():
    twins = Twins()
    for change in [
        twins.switch_mode,
        twins.switch_mode,
        lambda: twins.set_the_learning_rate(0.05),
        lambda: twins.reseed(3),
        lambda: twins.replace_the_activation(nn.Sigmoid),
        twins.replace_the_head,
        twins.save_or_load,
        twins.freeze_or_thaw,
        twins.save_or_load,
    ]:
        change()
        twins.they_match()


def test_random_interleavings():
    explore(examples=4, steps=8, derandomize=True)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(5))
def test_many_random_interleavings(number, backend):
    """Seeded, so that a failure in CI is the commit's and can be had again."""
    explore(examples=11, steps=25, start=hypothesis.seed(number)(lambda: Twins()))
