import copy
import random

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

from rollick.rl.capture import OPSETS, Captured, CaptureError, bucket_size, to_onnx
from rollick.rl.capture._lowering import LOWERINGS


def rows(count, width=6, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def write_through_views(x):
    y = x.clone()
    y[:, 1] = 3.0
    y[:, 2:4] *= x[:, :2]
    y.t()[5] += x[:, 0]
    y.view(len(x), 2, 3).permute(2, 0, 1)[0].add_(1)
    return y


OPERATIONS = {
    "arithmetic": lambda x: (
        (2 - x) * x / (x.abs() + 1) - torch.add(x, x, alpha=3) + 1 / (x * x + 2)
    ),
    "powers": lambda x: x**2 + x**3 + (x.abs() + 1) ** 0.5 + 2**x + (x * x + 1).rsqrt(),
    "curves": lambda x: x.exp() + x.sin() * x.cos() + x.erf() + x.abs().log1p() + x.expm1(),
    "steps": lambda x: x * (x.floor() + x.ceil() + x.sign() + x.round()),
    "clamps": lambda x: x.clamp(-1, 0.5) + x.clamp(min=0) + x.clamp(-x.abs() / 2, x.abs() / 3),
    "extremes": lambda x: torch.maximum(x, -x / 2) + torch.minimum(x, x * x),
    "comparisons": lambda x: x * ((x > 0) & (x <= 1) | ~(x >= -1) ^ (x != 0.5) | (x.long() < 0.5)),
    "choices": lambda x: torch.where(x > 0, x, 0.1 * x).masked_fill(x < -1, 2.0),
    "sums": lambda x: (
        x.sum(1, keepdim=True) * x.mean(-1, keepdim=True) + x.view(-1, 2, 3).sum((1, 2))[:, None]
    ),
    "largest": lambda x: x.amax(1) + x.amin(1) * x.argmax(1) + x.argmin(1) + (x > 0).any(1),
    "deviation": lambda x: x.std(1) + x.var(1) + x.norm(dim=1) + x.logsumexp(1),
    "softmax": lambda x: x.softmax(1) * x.log_softmax(-1),
    "activations": lambda x: sum(
        f(x)
        for f in (
            *(torch.relu, torch.tanh, torch.sigmoid, functional.silu, functional.elu),
            *(functional.gelu, functional.leaky_relu, functional.softplus, functional.mish),
        )
    ),
    "layer norm": lambda x: functional.layer_norm(x, (6,)) * x,
    "joins": lambda x: torch.cat([x[:, 1:3], x[:, -1:], torch.stack(x.unbind(1)[:2], 1)], 1),
    "splits": lambda x: x.chunk(2, 1)[0] * x.split([3, 3], 1)[1] + x[:, -2, None],
    "transposes": lambda x: x.view(-1, 2, 3).transpose(1, 2).reshape(-1, 6) * x,
    "products": lambda x: (
        torch.bmm(x.view(-1, 2, 3), x.view(-1, 3, 2)).flatten(1) @ torch.ones(4, 2)
    ),
    "gather": lambda x: (
        x.gather(1, x.argmax(1, keepdim=True)) * x.max(1, keepdim=True).values.detach()
    ),
    "constants": lambda x: (
        x * torch.tensor([1.0, 2, 3, 4, 5, 6]) + torch.arange(6) + torch.full_like(x, 2)
    ),
    "rows of zeros": lambda x: torch.cat([x, x.new_zeros(len(x), 2), torch.ones(len(x), 1)], 1),
    "merged rows": lambda x: x.reshape(-1, 3).softmax(1).reshape(len(x), -1) * x,
    "casts": lambda x: (x.double() * 2).float() + x.long() + (x > 0).float(),
    "vectors": lambda x: (x @ torch.linspace(0, 1, 6)) * (x[:, :3] @ x.new_ones(3)),
    "tails": lambda x: (x - 20).sigmoid().log() + x.relu().sqrt() + x.flip(1),
    "writes": write_through_views,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operators_and_their_gradients_replay_as_pytorch_runs_them(name):
    def function(x):
        if name == "writes":  # Their gradient goes through as_strided, which runs eagerly.
            return [OPERATIONS[name](x)]
        x = x.detach().requires_grad_()
        y = OPERATIONS[name](x)
        return y, *torch.autograd.grad((y * y).sum(), x)

    captured = Captured(function, name)
    for seed in range(3):
        x = rows(5, seed=seed)
        for found, wanted in zip(captured(x), function(torch.tensor(x)), strict=True):
            np.testing.assert_allclose(found, wanted.detach(), rtol=2e-4, atol=2e-5)
    assert (captured.captures, captured.failure) == (1, None)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operators_export_with_a_free_batch_axis(name):
    model = to_onnx(lambda x: [OPERATIONS[name](x)], {"x": rows(4)}, ["y"], opset=17)
    onnx.checker.check_model(model, full_check=True)
    x = rows(11, seed=5)
    (found,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(found, OPERATIONS[name](torch.tensor(x)), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset_is_written_truly_or_refused(opset):
    written = 0
    for operation in OPERATIONS.values():
        try:
            model = to_onnx(lambda x, f=operation: [f(x)], {"x": rows(4)}, ["y"], opset=opset)
        except CaptureError:
            continue
        onnx.checker.check_model(model, full_check=True)
        written += 1
    assert written >= len(OPERATIONS) - 5


LAYERS = {
    "pooling": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)), nn.MaxPool2d(2, 1, 1), nn.AvgPool2d(2)
    ),
    "gru": lambda: nn.GRUCell(6, 4),
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)), nn.Conv2d(1, 2, 2, padding=1), nn.ReLU(inplace=True)
    ),
    "batch norm": lambda: nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout()).eval(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_stock_layers_are_captured(name):
    layer = LAYERS[name]()
    captured = Captured(lambda x: [layer(x)], name, batched=True)
    np.testing.assert_allclose(
        captured(rows(3))[0], layer(torch.tensor(rows(3))).detach(), atol=1e-5
    )
    assert captured.failure is None


def test_a_few_captures_serve_every_row_count():
    layer = nn.Linear(6, 2)
    captured = Captured(lambda x: [layer(x)], "layer", batched=True)
    for count in [*range(1, 300), *range(299, 0, -7)]:
        x = rows(count, seed=count)
        np.testing.assert_allclose(captured(x)[0], layer(torch.tensor(x)).detach(), atol=1e-5)
    assert captured.captures == len({bucket_size(count) for count in range(1, 300)}) == 13


def test_padding_never_more_than_doubles_a_batch():
    assert all(count <= bucket_size(count) < 2 * count for count in range(1, 5000))


def test_weights_are_inputs_and_may_move():
    layer = nn.Linear(6, 1, bias=False)
    captured = Captured(lambda x: [layer(x)], "layer")
    ones = np.ones((1, 6), np.float32)
    captured(ones)
    layer.weight.data.fill_(2)
    assert (captured(ones)[0].item(), captured.captures) == (12, 1)
    layer.weight.data = torch.full((1, 6), 3.0)
    assert (captured(ones)[0].item(), captured.captures) == (18, 2)


def test_modules_of_one_architecture_share_a_session():
    both = [Captured(lambda x, f=nn.Linear(6, 2): [f(x)], "layer") for _ in range(2)]  # noqa: B008
    first, second = (captured(rows(2))[0] for captured in both)
    assert not np.allclose(first, second)
    assert len({id(one._session) for captured in both for one in captured._replays.values()}) == 1


def test_writes_happen_once_a_call_and_results_are_the_callers_to_keep():
    total = torch.zeros(2)

    def add(x):
        total[1:] += x
        return [total * 1]

    captured = Captured(add, "add")
    results = [captured(np.ones(1, np.float32))[0] for _ in range(3)]
    assert [result.tolist() for result in results] == [[0, 1], [0, 2], [0, 3]]
    assert (total.tolist(), captured.failure) == ([0, 3], None)


def test_random_draws_follow_pytorchs_seed():
    def function(x):
        return [functional.dropout(x, 0.5) + torch.randn_like(x) * torch.rand(6)]

    results = []
    for enabled in (True, False):
        torch.manual_seed(1)
        captured = Captured(function, "noise", enabled=enabled)
        results.append([captured(rows(4))[0] for _ in range(3)])
        assert captured.captures == enabled
    np.testing.assert_allclose(*results, atol=1e-6)
    assert not np.allclose(results[0][0], results[0][1])


def test_map_gives_the_results_of_calling_in_order():
    layer = nn.Linear(256, 256)
    captured = Captured(lambda x: [layer(x)], "layer")
    calls = [[rows(200, 256, seed)] for seed in range(9)]
    np.testing.assert_array_equal(captured.map(calls), [captured(*call) for call in calls])


def test_a_copy_uses_its_own_weights():
    class Doubler(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = nn.Parameter(torch.tensor(2.0))
            self.run = Captured(self.forward, "doubler")

        def forward(self, x):
            return [x * self.factor]

    original, one = Doubler(), np.ones(1, np.float32)
    original.run(one)
    twin = copy.deepcopy(original)
    twin.factor.data.fill_(5)
    assert (original.run(one)[0], twin.run(one)[0]) == (2, 5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x * 3, "depends on a tensor's numbers"),
        (lambda x: x * x[x > 0].sum(), "depends on a tensor's numbers"),
        (lambda x: torch.from_numpy(np.sin(x.numpy())), "numbers in Python"),
        (lambda x: x * x.tolist()[0][0], "numbers in Python"),
        (lambda x: x * random.random(), "random numbers outside PyTorch"),
        (lambda x: x.round(decimals=1), "a form of aten.round"),
        (lambda x: x.sort(1).values, "aten.sort"),
    ],
)
def test_what_cannot_be_captured_runs_eagerly_and_says_why_once(function, reason, caplog):
    captured = Captured(lambda x: [function(x)], "The model", batched=True)
    captured(rows(2))
    for x in (np.abs(rows(4)), -np.abs(rows(4))):
        random.seed(0)
        (found,) = captured(x)
        random.seed(0)
        np.testing.assert_allclose(found, function(torch.tensor(x)))
    (message,) = caplog.messages
    assert message.startswith("The model runs eagerly")
    assert reason in message


def test_an_export_that_bakes_in_the_batch_size_is_refused():
    with pytest.raises(CaptureError, match="disagree at batch size 1"):
        to_onnx(lambda x: [x / len(x)], {"x": rows(4)}, ["y"], opset=17)


def test_a_transpose_times_a_vector():
    captured = Captured(lambda a, v: [a.t() @ v, v @ v], "product")
    found = captured(np.arange(6, dtype="f").reshape(2, 3), np.array([1, 10], "f"))
    assert ([one.tolist() for one in found], captured.failure) == ([[30, 41, 52], 101], None)


def test_an_lstm_exports():
    lstm = nn.LSTM(2, 4, batch_first=True)
    model = to_onnx(lambda x: [lstm(x.view(-1, 3, 2))[0]], {"x": rows(4)}, ["y"], opset=17)
    (found,) = onnxruntime.InferenceSession(model).run(None, {"x": rows(9)})
    np.testing.assert_allclose(
        found, lstm(torch.tensor(rows(9)).view(9, 3, 2))[0].detach(), atol=1e-5
    )


def test_python_state_that_changes_between_calls_is_noticed():
    calls = []
    captured = Captured(lambda x: [x * len(calls.append(x) or calls)], "counter")
    captured(rows(1))
    assert "did different work" in captured.failure


def test_a_replay_that_disagrees_with_pytorch_is_not_used(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "sin", LOWERINGS["cos"])
    captured = Captured(lambda x: [x.sin()], "sine")
    np.testing.assert_allclose(captured(rows(2))[0], np.sin(rows(2)), atol=1e-6)
    assert "disagree" in captured.failure
