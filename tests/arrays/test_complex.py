"""Complex parameters move as they do in torch."""

import numpy as np
import pytest

import downslope as ds

LAYOUTS = {"plain": np.copy, "transposed": np.asfortranarray, "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2]}


def draws(count, dtype=complex):
    random = np.random.default_rng(0)
    return (random.normal(size=(count, 3, 4)) + 1j * random.normal(size=(count, 3, 4))).astype(dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSProp", "AdaGrad", "Adamax", "NAdam"])
def test_steps_match_torch(name, dtype):
    torch = pytest.importorskip("torch")
    w, *gradients = draws(12, dtype)
    p = torch.tensor(w, requires_grad=True)
    kind = {key.lower(): value for key, value in vars(torch.optim).items() if isinstance(value, type)}[name.lower()]
    ours = ds.Optimizer(w, getattr(ds, name)(lr=0.1, weight_decay=0.1), clip_norm=4.0)
    theirs = kind([p], lr=0.1, weight_decay=0.1)
    for gradient in gradients:
        ours.step(gradient)
        p.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_(p, 4.0)
        theirs.step()
    np.testing.assert_allclose(w, p.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_averaged_and_resumed_like_its_two_parts(layout):
    start, *gradients = draws(5)
    w, parts, rule = layout(start), np.stack([start.real, start.imag]), ds.ScheduleFreeAdamW(0.1)
    ours, real = ds.Optimizer(w, rule), ds.Optimizer(parts, rule)
    for gradient in gradients:
        state, ours = ours.state_dict(), ds.Optimizer(w, rule)
        ours.load_state_dict(state)
        ours.step(layout(gradient))
        real.step(np.stack([gradient.real, gradient.imag]))
    with ours.evaluating(), real.evaluating():
        np.testing.assert_allclose(w, parts[0] + 1j * parts[1])


def test_a_complex_number_takes_a_real_gradient_but_not_the_other_way_round():
    params = {"z": np.array(1 + 2j), "x": np.array(1.0)}
    optimizer = ds.Optimizer(params, ds.SGD(1.0))
    optimizer.step({"z": 3, "x": 1})
    with pytest.raises(TypeError, match="'x' must be an array of real numbers"):
        optimizer.step({"z": 1j, "x": 1j})
    with pytest.raises(ValueError, match="has shape"):
        optimizer.step({"z": np.ones(2), "x": np.array(1.0)})
    assert params == {"z": -2 + 2j, "x": 0}
