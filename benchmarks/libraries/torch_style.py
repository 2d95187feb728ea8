"""What PyTorch and plugrad spell alike."""


class TorchStyle:
    """The workloads' operations, on top of an array namespace `xp` and its `nn`."""

    def __init__(self, xp, nn, functional):
        self.xp, self.nn, self.F = xp, nn, functional

    def __getattr__(self, name):
        return getattr(self.F, name)

    def place(self, problem):
        """The problem's parameters, state and batch as this library's tensors."""
        tensor = self.xp.tensor
        p = {name: self.nn.Parameter(tensor(x)) for name, x in problem.parameters.items()}
        if "lstm.weight_ih_l0" in p:
            gates, inputs = p["lstm.weight_ih_l0"].shape
            self.lstm = self.nn.LSTM(inputs, gates // 4, batch_first=True)
            self.lstm.load_state_dict({name: p[f"lstm.{name}"] for name in self.lstm.state_dict()})
            p |= {f"lstm.{name}": x for name, x in self.lstm.named_parameters()}
        state = {name: tensor(x) for name, x in problem.state.items()}
        return p, state, [tensor(x) for x in problem.batch]

    def flatten(self, x):
        return x.reshape(x.shape[0], -1)

    def gelu(self, x):
        return self.F.gelu(x, approximate="tanh")

    def layer_norm(self, x, weight, bias):
        return self.F.layer_norm(x, weight.shape, weight, bias)

    def causal_attention(self, q, k, v):
        return self.F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def last_lstm_state(self, x, p):
        _, (hidden, _) = self.lstm(x)
        return hidden[0]

    def batch_norm(self, x, weight, bias, state, name):
        mean, var = state[f"{name}.mean"], state[f"{name}.var"]
        return self.F.batch_norm(x, mean, var, weight, bias, training=True)

    def dropout(self, x, rate, state):
        return self.F.dropout(x, rate, training=True)
