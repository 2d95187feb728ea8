"""JAX with optax and donated buffers, in the layouts that XLA prefers on a CPU."""

import jax
import jax.numpy as jnp
import optax

from benchmarks.libraries import LEARNING_RATE


def _channels_last(x):
    return x.transpose(0, 2, 3, 1) if x.ndim == 4 else x


def _outputs_last(name, x):
    if x.ndim == 4:
        return x.transpose(2, 3, 1, 0)
    return x.T if "weight" in name else x


class Library:
    xp = jnp
    relu = staticmethod(jax.nn.relu)
    gelu = staticmethod(jax.nn.gelu)

    def __init__(self, compiled):
        jax.config.update("jax_default_matmul_precision", "highest")  # on a GPU, not TF32
        self.compiled = compiled

    def linear(self, x, weight, bias):
        return x @ weight + bias

    def conv2d(self, x, weight, bias, padding):
        layout = ("NHWC", "HWIO", "NHWC")
        pads = [(padding, padding)] * 2
        return jax.lax.conv_general_dilated(x, weight, (1, 1), pads, None, None, layout) + bias

    def max_pool2d(self, x, size):
        # On a CPU this is quicker than reduce_window, whose gradient is a slow scatter.
        batch, rows, columns = x.shape[0], x.shape[1] // size, x.shape[2] // size
        whole = x[:, : rows * size, : columns * size]
        return whole.reshape(batch, rows, size, columns, size, -1).max((2, 4))

    def flatten(self, x):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def embedding(self, tokens, table):
        return table[tokens]

    def thirds(self, x):
        return jnp.split(x, 3, -1)

    def layer_norm(self, x, weight, bias):
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    def causal_attention(self, q, k, v):
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v

    def last_lstm_state(self, x, p):
        def advance(carry, projected):
            hidden, cell = carry
            i, f, g, o = jnp.split(projected + hidden @ p["lstm.weight_hh_l0"], 4, -1)
            cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

        bias = p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
        projected = x.swapaxes(0, 1) @ p["lstm.weight_ih_l0"] + bias
        carry = (jnp.zeros((len(x), len(bias) // 4)),) * 2
        if self.compiled:
            return jax.lax.scan(advance, carry, projected)[0][0]
        for row in jnp.unstack(projected):  # an eager scan would compile again on every call
            carry, _ = advance(carry, row)
        return carry[0]

    def batch_norm(self, x, weight, bias, state, name):
        mean, var = x.mean(0), x.var(0)
        state[f"{name}.mean"] = 0.9 * state[f"{name}.mean"] + 0.1 * mean
        state[f"{name}.var"] = 0.9 * state[f"{name}.var"] + 0.1 * len(x) / (len(x) - 1) * var
        return (x - mean) * jax.lax.rsqrt(var + 1e-5) * weight + bias

    def dropout(self, x, rate, state):
        state["key"], key = jax.random.split(state["key"])
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def mse_loss(self, x, y):
        return ((x - y) ** 2).mean()

    def cross_entropy(self, logits, labels):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def second_derivative(self, f, x):
        slope = jax.grad(lambda x: f(x).sum())
        return jax.grad(lambda x: slope(x).sum())(x)

    def make_step(self, problem):
        p = {name: jnp.array(_outputs_last(name, x)) for name, x in problem.parameters.items()}
        state = {name: jnp.array(x) for name, x in problem.state.items()}
        if state:
            state["key"] = jax.random.key(0)
        batch = [jnp.array(_channels_last(x)) for x in problem.batch]
        adam = optax.adam(LEARNING_RATE)
        carried = (p, state, adam.init(p))

        def forward(p, state, batch):
            state = dict(state)
            return problem.loss(self, p, state, *batch), state

        def update(carried, batch):
            p, state, moments = carried
            (loss, state), gradients = jax.value_and_grad(forward, has_aux=True)(p, state, batch)
            changes, moments = adam.update(gradients, moments)
            return (optax.apply_updates(p, changes), state, moments), loss

        run = jax.jit(update, donate_argnums=0) if self.compiled else update

        def step():
            nonlocal carried
            carried, loss = run(carried, batch)
            return float(loss)

        return step
