"""Kernels under PyTorch's autograd and JAX's."""

import runpy
from functools import partial

import jax
import jax.numpy as jnp
import krn
import numpy as np
import pytest
import torch
from common import DEVICES, ROOT, refuses
from jax.test_util import check_grads
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

on_each_device = pytest.mark.parametrize("device", DEVICES)
SOURCE = """\
struct Gain { scale: f64, shift: f64 }
kernel backward[T](backward: T, x: T[m, n], x_grad: T[n], y: out T[m], at: out i32[m], total: out T) {
    y[i] = backward * sum(sin(x[i, j]) * x_grad[j] for j);
    at[i] = i32(argmax(x[i, j] for j));
    total = sum(x * x);
}
kernel advance[T](rate: T[n], u: mut T[n], steps: i64 = 3) { for t in 0..steps { u += rate * cos(u); } }
kernel twist[T](z: T[n], w: T[n], y: out T[n]) { y = z * conj(w) * z; }
kernel amplify(gain: Gain, x: f64[n], w: f64[n], y: out f64[n]) { y = gain.scale * x * w + gain.shift; }
kernel pack(x: f64[n], y: out Gain[n]) { y.scale = x; }
kernel network(x: f64[m, d], w: f64[f, d], u: mut f64[m, d], total: out f64) {
    let hidden[i, j] = tanh(sum(x[i, p] * w[j, p] for p));
    u[i, j] *= sum(hidden[i, p] * w[p, j] for p);
    total = sum(hidden);
}
"""


@pytest.fixture(scope="module")
def more():
    return krn.jit(SOURCE)


def leaves(*shapes, device="cpu", dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


@on_each_device
def test_the_call_keeps_its_products_while_they_are_small_enough(more, device):
    def kept_and_found(x, w, u):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            changed = u.clone()
            total = more.network(x, w, changed)
        hidden = torch.tanh(x @ w.T)
        wanted = torch.autograd.grad((u * (hidden @ w)).sin().sum() + hidden.sum(), (x, w, u))
        found = partial(torch.autograd.grad, changed.sin().sum() + total, (x, w, u), retain_graph=True)
        assert_close([found(), found()], [wanted, wanted])
        kept = [each.zero_() for each in saved if each.dtype == torch.uint8]
        return not found()[0].allclose(wanted[0]), sum(each.numel() for each in kept)

    with refuses("half of a gradient has no gradient: take that of the whole"):
        more.network._derived("x;u,total;forward").gradient("x")
    with refuses("the memory for what a gradient keeps must be dense, and aligned to 16 bytes"):
        more.network._derived("x;u,total;forward")(*np.ones((3, 2, 2)), None, np.zeros(64, np.uint8)[::2])
    with refuses("what the other half keeps"):
        more.network._derived("x;u,total;forward")(*np.ones((3, 2, 2)), None, np.zeros(16, np.uint8))
    is_used, size = kept_and_found(*leaves((40, 3), (3, 3), (40, 3), device=device))
    assert is_used and size >= 2 * 40 * 3 * 8
    assert kept_and_found(*leaves((200, 1), (200, 1), (200, 1), device=device)) == (False, 0)


@on_each_device
def test_several_results_and_names_that_could_clash(more, device):
    inputs = leaves((), (2, 3), (3,), device=device)
    assert gradcheck(lambda *given: more.backward(*given)[::2], inputs)
    assert gradgradcheck(lambda *given: more.backward(*given)[0], inputs)


@on_each_device
def test_an_update_in_place_with_a_default(more, device):
    def advanced(rate, first):
        u = first.clone()
        more.advance(rate, u)
        return u

    assert gradcheck(advanced, leaves(3, 3, device=device))


def test_complex_numbers_follow_each_library(more):
    assert gradcheck(more.twist, leaves(2, 2, dtype=torch.complex128))
    z = jnp.array([1 + 2j, -0.5j], jnp.complex64)
    found = jax.grad(lambda z, w: more.twist(z, w).imag.sum(), (0, 1))(z, z[::-1])
    np.testing.assert_allclose(found, jax.grad(lambda z, w: (z * w.conj() * z).imag.sum(), (0, 1))(z, z[::-1]))


@on_each_device
def test_every_way_of_calling_passes_gradients_on(ops, device):
    plain = torch.ones(3, device=device)
    given = torch.zeros(3, device=device)
    for function in (
        lambda x: ops.scale(2, x),
        lambda x: ops.scale(2, x, y=given),
        lambda x: ops.scale(2, x, y=given),
        lambda x: ops.scale(x.sum(), 2 * plain / 3),
        lambda x: krn.torch_op(ops.scale)(2, x),
        torch.compile(lambda x: ops.scale(2, x), fullgraph=True, backend="aot_eager"),
    ):
        weight = torch.nn.Parameter(plain.clone())
        assert_close(torch.autograd.grad(function(weight).sum(), weight, retain_graph=True)[0], 2 * plain)
    assert_close(torch.func.grad(lambda x: ops.scale(2, x).sum())(plain), 2 * plain)
    assert_close(ops.head(weight, 2), plain[:2])
    with torch.no_grad():
        assert not ops.scale(2, weight).requires_grad
    torch.library.opcheck(krn.torch_op(ops.scale), (2.0, weight))


def test_what_is_no_tensor_is_saved_as_it_was(more):
    (x,), w, gain = leaves(2), np.array([3.0, 4.0]), {"scale": 2, "shift": 1}
    y = more.amplify(gain, x, w)
    w[:], gain["scale"] = 0, 0
    y.sum().backward()
    assert x.grad.tolist() == [6, 8]


def test_no_gradient_is_dropped(ops, more):
    (x,) = leaves(3, dtype=torch.float32)
    with refuses("argument `y` is written from tensors that require gradients, so it must be a tensor too"):
        ops.saxpy(1, x, np.ones(3, np.float32))
    with refuses("`like` must be a tensor, since the results require gradients"):
        ops.scale(1, x, like=np.ones(3))
    with refuses("argument `y` requires gradients, and the kernel may leave some of it unwritten"):
        ops.first_only(x, y=2 * x)
    with refuses("PyTorch has no structs, so no gradient can come from this result"):
        more.pack(x.double())
    with refuses("argument `gain` holds a tensor that requires gradients"):
        more.amplify({"scale": x[0], "shift": 0}, np.ones(2), np.ones(2))
    with refuses("requires gradients, which only a kernel's own call passes on"):
        krn.asarray(x)
    with refuses("argument `x` has a tangent for forward gradients"), forward_ad.dual_level():
        ops.scale(2, forward_ad.make_dual(x.detach(), x.detach()))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved = 2 * x
        y = ops.scale(x[0], saved)
        saved += 1
        y.sum().backward()


def test_a_gradient_is_a_kernel(ops):
    x, seed = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    dx, da = ops.scale.gradient("x", "a")(5, x, seed)
    assert (dx.tolist(), da) == ([15, 20], 11)
    with refuses("`scale` has no parameter `z` to differentiate", at="kernel scale"):
        ops.scale.gradient("z")


def test_a_bundle_serves_any_part_of_its_gradient(ops):
    saxpy = ops.saxpy.with_(T=krn.f64)
    rate, x = leaves((), 2)
    y = torch.zeros(2, dtype=torch.float64)
    krn.load(ops.bundle(["cpu-v1"], [saxpy, saxpy.gradient("a", "x")])).saxpy(rate, x.detach(), y)
    assert_close(torch.autograd.grad(y.sum(), rate)[0], x.sum())
    y = y.detach()
    krn.load(ops.bundle(["cpu-v1"], [saxpy])).saxpy(1, x, y)
    with refuses("the bundle has no `saxpy.gradient(x;y)`, but only saxpy: add it with `krn compile --grad`"):
        y.sum().backward()


def test_jax(ops, more):
    x, w = jnp.arange(6.0).reshape(2, 3) / 5, jnp.array([0.5, -1, 2])
    check_grads(jax.jit(lambda *given: more.backward(*given)[::2]), (jnp.float32(1.5), x, w), 2, ["rev"])
    check_grads(krn.jax(more.advance), (w / 4, w), 1, ["rev"])
    rows = jax.jit(jax.vmap(jax.grad(lambda row, at: ops.gather(row, at).sum())))(x, jnp.array([[0, 0], [2, 1]]))
    assert rows.tolist() == [[2, 0, 0], [0, 1, 1]]
    with refuses("argument `y` requires gradients, and the kernel may leave some of it unwritten"):
        jax.grad(lambda y: krn.jax(ops.first_only)(w, y).sum())(w)


def test_the_example_model_learns(capsys):
    runpy.run_path(str(ROOT / "docs/examples/gradients/train.py"), run_name="__main__")
    first, *_, last, least = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    # With a wrong gradient of the attention, it stays near four times the least.
    assert first > 5 * least and last < 2 * least
