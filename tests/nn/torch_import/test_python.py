"""What is Python in a module works after the import as it does in PyTorch."""

import copy
import gc
import pickle
import subprocess
import sys
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, optim
from plugrad.nn.utils import parametrize

torch = pytest.importorskip("torch")
from tests.nn.torch_import.models import Of, Remembering, convnet, randn  # noqa: E402

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("error:jit")]


def mlp():
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)
    return torch.nn.Sequential(*layers).double()


def close(ours, theirs, tolerance=1e-12):
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 0, tolerance)


def test_a_buffer_that_is_assigned_to(maybe_jit):
    def forward(self, x):
        self.total = self.total + x
        return self.total

    model = nn.from_torch(Of(forward, total=torch.nn.Buffer(torch.zeros(()))))
    step = maybe_jit(model)
    assert [step(pg.tensor(x)).item() for x in (1.0, 2.0, 3.0, 4.0)] == [1, 3, 6, 10]
    assert model.state_dict()["total"].item() == 10


def test_counters_count(maybe_jit):
    def forward(self, x):
        self.calls += 1
        if self.warm_up < 2:
            self.warm_up += 1
        return x * self.warm_up

    model = nn.from_torch(Of(forward, calls=0, warm_up=0))
    step = maybe_jit(model)
    assert [step(pg.ones(())).item() for _ in range(5)] == [1, 2, 2, 2, 2] and model.calls == 5


def test_attributes_and_parts_can_be_changed(maybe_jit):
    parts = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout(1.0)).double()
    model = nn.from_torch(Of(lambda self, x: self.parts(x) / self.heat, parts=parts, heat=1.0))
    step, x = maybe_jit(model), pg.tensor([[1.0, 2.0], [3.0, 6.0]])
    assert not step(x).any()
    model.parts[1].p = 0
    np.testing.assert_allclose(step(x).detach(), [[-1, -1], [1, 1]], 1e-4)
    model.heat = 0.1
    np.testing.assert_allclose(step(x).detach(), [[-10, -10], [10, 10]], 1e-4)
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm1d):
            part.reset_running_stats()
            part.eval()
    np.testing.assert_allclose(step(x).detach(), 10 * x, 1e-4)
    model.parts[0] = nn.Identity()
    model.parts.append(torch.nn.Hardtanh())
    assert step(x).tolist() == [[10, 10], [10, 10]] and not list(model.parameters())
    assert parts[1].p == 1 and parts[0].training


def test_a_new_head_trains(maybe_jit):
    model = nn.from_torch(mlp().float())
    model[2] = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @maybe_jit
    def step(x):
        optimizer.zero_grad()
        (loss := (model(x) ** 2).mean()).backward()
        optimizer.step()
        return loss

    losses = [step(pg.ones((2, 3), pg.float32)).item() for _ in range(4)]
    assert losses == sorted(losses, reverse=True) and model[2].weight.grad.any()
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]


def test_branching_on_values_and_packed_sequences(agrees):
    def forward(self, x):
        rnn = torch.nn.utils.rnn
        lengths = (x[..., 0] > -9).sum(1) - torch.arange(2)
        packed = self.gru(rnn.pack_padded_sequence(x, lengths, batch_first=True))[0]
        y = rnn.pad_packed_sequence(packed)[0]
        return y[y > 0] if y.sum().item() != 0 else y

    agrees(Of(forward, gru=torch.nn.GRU(3, 4).double()), randn(2, 4, 3))


@pytest.mark.parametrize("when", ["before the import", "after it"])
def test_hooks(when, maybe_jit):
    def hook_up(model, seen):
        model[0].register_forward_pre_hook(lambda part, args: (args[0] * 2,))
        model[1].register_forward_hook(lambda part, args, y: seen.append(y.detach()))
        model[2].register_full_backward_hook(lambda part, given, _: (given[0] * 3,))
        model[0].weight.register_hook(lambda gradient: -gradient)
        return model

    expected, seen, x = [], [], randn(2, 3)
    original = hook_up(mlp(), expected)
    original(x).sum().backward()
    if when == "after it":
        model = hook_up(nn.from_torch(mlp()), seen)
    else:
        model = nn.from_torch(hook_up(mlp(), seen))
    step = maybe_jit(lambda x: model(x).sum().backward())
    for _ in range(3):
        model.zero_grad()
        step(x.numpy())
        close(pg.asarray(seen[-1]), expected[0])
        close(model[0].weight.grad, original[0].weight.grad)
    assert len(seen) == 3


def test_a_hook_that_forward_sets(maybe_jit, agrees):
    def forward(self, x):
        y = self.layers(x)
        y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        return y * 2

    agrees(Of(forward, layers=mlp()), randn(2, 3), wrap=maybe_jit)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes(reentrant, agrees):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.layers, x, use_reentrant=reentrant)

    model = agrees(Of(forward, layers=mlp()), randn(2, 3))
    assert "checkpoint" in pg.to_text(model(pg.ones((2, 3))))


def test_autocast_around_the_call(maybe_jit):
    original, x = mlp().float(), torch.randn(2, 3)
    model = maybe_jit(nn.from_torch(original))
    assert model(x.numpy()).dtype == pg.float32
    with torch.autocast("cpu"):
        found, expected = model(x.numpy()), original(x)
    assert found.dtype == pg.bfloat16 and model(x.numpy()).dtype == pg.float32
    close(found.float(), expected.float(), 2**-7)
    found.sum().backward()
    expected.sum().backward()
    close(model.get_parameter("0.weight").grad, original[0].weight.grad, 2**-6)


def test_autocast_and_ops_by_name_inside(maybe_jit):
    def forward(self, x):
        with torch.autocast("cpu"):
            y = self.layers(x)
        return y, self.layers(torch.ops.aten.neg.default(x))

    model = maybe_jit(nn.from_torch(Of(forward, layers=mlp().float())))
    for _ in range(4):
        assert [y.dtype for y in model(pg.ones(3, pg.float32))] == [pg.bfloat16, pg.float32]


def test_the_weights_are_held_once_and_each_side_keeps_its_own():
    original = torch.nn.Linear(64, 64)
    model, before = nn.from_torch(original), original.weight.tolist()
    assert model.weight._value.data.ctypes.data == original.weight.const_data_ptr()
    with torch.no_grad():
        original.weight.zero_()
    assert model.weight.tolist() == before
    model = nn.from_torch(original)
    pg.jit(pg.no_grad()(lambda: model.weight.add_(1)))()
    model.weight.data += 1
    assert not original.weight.any() and (model.weight == 2).all()


def test_nothing_waits_for_the_cycle_collector():
    model = nn.from_torch(Remembering())
    model.compile()
    model(pg.ones((2, 2)))
    gc.disable()
    try:
        result, memory = model(pg.ones((2, 2)))
        references = weakref.ref(result), weakref.ref(memory.rows[0])
        del result, memory
        assert [x() for x in references] == [None, None]
    finally:
        gc.enable()


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


def test_our_parametrizations_apply_to_a_part(maybe_jit):
    original, x = mlp(), randn(2, 3)
    model = nn.from_torch(original)
    parametrize.register_parametrization(model[0], "weight", Doubled())
    nn.utils.weight_norm(model[2])
    original[0].weight.data *= 2
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        close(y := maybe_jit(twin)(x.numpy()), original(x))
        y.sum().backward()
        assert [p.grad is not None for p in twin.parameters()] == [True] * 5
    parametrize.remove_parametrizations(model[0], "weight")
    close(model[0].weight, original[0].weight)


def test_compile_runs_forward_once_and_keeps_the_hooks():
    original, calls, traces = convnet().eval(), [], []
    model = nn.from_torch(original)
    model.register_forward_hook(lambda *_: calls.append(1))
    model[2].register_forward_hook(lambda *_: pg.while_tracing(traces.append, 1))
    model.compile()
    for count in (2, 2, 3, 4, 5):
        close(model((x := randn(count, 1, 6, 6)).numpy()), original(x))
    assert (len(calls), len(traces)) == (5, 2)


def test_a_module_and_a_record_that_7fd12f1_pickled():
    """They were made from `Remembering` and a call on these rows."""
    original, x = Remembering(), torch.tensor([[1.0, 2.0], [0.0, -1.0]])
    _, theirs = original(x)
    model, memory = pickle.loads(Path(__file__).with_name("7fd12f1.pickle").read_bytes())
    assert model.first.weight is model.second.weight and not model.norm.training
    original.norm.eval()
    close(model(x.numpy(), memory)[0], original(x, theirs)[0], 1e-6)
    torch.testing.assert_close(model.torch_state_dict(), dict(original.state_dict()))
    assert memory.calls == 2


def test_the_hooks_that_7fd12f1_pickled_run_in_a_fresh_process():
    """It is `Linear(1, 1)` with weight 3 and bias 1, whose hooks are partials of `note`."""
    script = """if True:
        import pickle, sys
        model = pickle.load(sys.stdin.buffer)
        import plugrad as pg
        from tests.nn.torch_import.models import NOTED
        (y := model(pg.ones(1, requires_grad=True))).sum().backward()
        model.state_dict()
        assert (y.item(), model.weight.grad.item(), model.label) == (4, 1, "kept")
        assert NOTED == ["before", "after", "before backward", "after backward", "saving"], NOTED
    """
    blob, root = (
        Path(__file__).with_name("7fd12f1_hooks.pickle").read_bytes(),
        Path(__file__).parents[3],
    )
    subprocess.run([sys.executable, "-c", script], input=blob, cwd=root, check=True, timeout=120)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_write_to_an_argument_reaches_the_callers(is_compiled):
    def forward(self, x, holder):
        x.add_(1)
        holder.total.add_(2)

    model = nn.from_torch(Of(forward, layers=mlp().float()))
    model.compile(disable=not is_compiled)
    holder = types.SimpleNamespace(total=torch.zeros(2))
    for x in (torch.zeros(2), np.zeros(2), pg.zeros(2), pg.zeros(2, pg.float32)):
        model(x, holder)
        model(x, holder)
        assert x.tolist() == [2, 2]
    assert holder.total.tolist() == [16, 16]
    with pytest.raises(RuntimeError, match="would get none"):
        model(torch.zeros(2, requires_grad=True), holder)


def test_only_float64_is_cast_without_an_example():
    original = Of(lambda self, x: x * 1, layers=mlp().bfloat16())
    found = [nn.from_torch(original)(pg.ones(1, x)).dtype for x in (pg.float64, pg.float32)]
    assert found == [pg.bfloat16, pg.float32]
    assert (
        nn.from_torch(original, torch.ones(1).bfloat16())(pg.ones(1, pg.float32)).dtype
        == pg.bfloat16
    )


def test_a_checkpoint_that_reads_a_value_has_its_effects_once():
    def forward(self, x):
        def block(x):
            self.calls += 1
            terms.append(x * self.calls)
            return x * x.max().item()

        terms = []
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False) + sum(terms)

    model = nn.from_torch(Of(forward, calls=0))
    assert model(pg.tensor([1.0, 3.0], requires_grad=True)).tolist() == [4, 12] and model.calls == 1


def test_tensors_that_share_memory_still_do(maybe_jit):
    def forward(self, x):
        self.table.add_(x)
        return self.row * 1, self.column * 1, self.seen * 1

    table, weight = torch.nn.Buffer(torch.zeros(2, 3)), torch.nn.Parameter(torch.ones(2))
    views = {"row": torch.nn.Buffer(table[1]), "column": table[:, 2], "seen": weight.detach()}
    model = nn.from_torch(Of(forward, table=table, weight=weight, **views))
    step, x = maybe_jit(model), pg.arange(6.0).reshape(2, 3)
    step(x)
    model.weight.data += 1
    assert [y.tolist() for y in step(x)] == [[6, 8, 10], [4, 10], [2, 2]]


def test_a_closure_over_a_list_of_parts_gets_the_copys():
    parts = [torch.nn.Linear(1, 1, bias=False)]
    model = nn.from_torch(Of(lambda self, x: parts[0](x), layer=parts[0]))
    model.apply(lambda m: torch.nn.init.ones_(m.weight) if hasattr(m, "weight") else None)
    assert model(pg.ones(1)).item() == 1 != parts[0].weight.item()


def test_an_appended_part_is_imported():
    model = nn.from_torch(mlp())
    model.append(torch.nn.Linear(2, 1).double())
    model(pg.ones(3)).backward()
    assert model[3].bias.grad.item() == 1


class Saving(torch.nn.Linear):
    steps = 0

    def get_extra_state(self):
        return {"steps": self.steps}

    def set_extra_state(self, state):
        self.steps = state["steps"]

    def _load_from_state_dict(self, *args):
        super()._load_from_state_dict(*args)
        self.bias.data.mul_(2)


def test_what_a_module_adds_to_saving_and_loading():
    def made(loads):
        torch.manual_seed(0)
        model = torch.nn.Sequential(Saving(2, 2), torch.nn.Linear(2, 2))
        model[1].register_state_dict_post_hook(
            lambda m, d, *_: d.update({"1.w": d.pop("1.weight")})
        )
        model[1].register_load_state_dict_pre_hook(
            lambda m, d, *_: d.update({"1.weight": -d.pop("1.w")})
        )
        model.register_load_state_dict_post_hook(lambda *_: loads.append(1))
        return model

    loads = []
    original, model = made(loads), nn.from_torch(made(loads))
    state = copy.deepcopy(original.state_dict()) | {"0._extra_state": {"steps": 7}}
    original.load_state_dict(state)
    model.load_state_dict(state)
    torch.testing.assert_close(model.torch_state_dict(), dict(original.state_dict()))
    assert (model[0].steps, len(loads)) == (7, 2)
