"""What operations.py times: each Lua expression with PyTorch's, and their inputs in PyTorch.

operations.lua makes the same inputs in lunafuse.
"""

import math
from typing import Any

import torch

# The same in both, but for the way that a method is called.
METHODS = """abs sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil round sign relu sigmoid
    isnan isfinite clone tril triu t sum prod mean max min argmax argmin var norm numel dim"""
BINARY_METHODS = "minimum maximum eq ne lt le gt ge matmul"
ALONG = "sum prod mean argmax var logsumexp softmax log_softmax cumsum cumprod flip"
ALONG_ODD = "sum softmax cumsum"
SAME = ["x + y", "x - 2", "x * v", "x / y", "x // y", "x % y", "-x"]
WITHOUT_FLOATS = {
    **{expression: expression for expression in ["mask & mask", "mask | mask", "~mask"]},
    "mask ~ mask": "mask ^ mask",
    "whole // 3": "whole // 3",
    "mask:any()": "bool(mask.any())",
    "mask:all(2)": "mask.all(1)",
    "ids:bincount(n)": "ids.bincount(minlength=n)",
    "lf.arange(1, n * n)": "torch.arange(n * n, device=on)",
    "lf.randint(shape, 1, 9)": "torch.randint(1, 10, shape, device=on)",
    "lf.randperm(n * 64)": "torch.randperm(n * 64, device=on)",
}
ELEMENTWISE = {
    **{f"x:{name}()": f"x.{name}()" for name in METHODS.split()},
    **{f"x:{name}(y)": f"x.{name}(y)" for name in BINARY_METHODS.split()},
    **{
        f"x:{name}()": f"F.{name}(x)"
        for name in ["elu", "silu", "softplus", "mish", "gelu", "leaky_relu"]
    },
    **{expression: expression for expression in SAME},
    "x:gelu_tanh()": "F.gelu(x, approximate='tanh')",
    "positive:sqrt()": "positive.sqrt()",
    "positive:log()": "positive.log()",
    "positive ^ y": "positive ** y",
    "x:clamp(-0.7, 1.2)": "x.clamp(-0.7, 1.2)",
    "mask:where(x, y)": "torch.where(mask, x, y)",
    "odd + odd_v": "odd + odd_v",
    "by_slow_function(x, v)": "x * v.sin().abs() ** 1.5",
}
REDUCTIONS = {
    **{f"x:{name}({d + 1})": f"x.{name}({d})" for name in ALONG.split() for d in (0, 1)},
    **{f"odd:{name}({d + 1})": f"odd.{name}({d})" for name in ALONG_ODD.split() for d in (0, 1)},
    "x:max(2)": "x.amax(1)",
    "x:norm(2)": "x.norm(dim=1)",
    "thin:cumsum(2)": "thin.cumsum(1)",
    "x:reshape{-1}:cumsum(1)": "x.reshape(-1).cumsum(0)",
    "x:sort(2)": "x.sort(dim=1, stable=True)",
    "x:topk(5, 2)": "x.topk(5, 1)",
    "positive:multinomial(1)": "positive.multinomial(1)",
}
LAYERS = {
    "x:layer_norm(v, v)": "F.layer_norm(x, (n,), v, v)",
    "odd:layer_norm(odd_v, odd_v)": "F.layer_norm(odd, (n - 1,), odd_v, odd_v)",
    "x:rms_norm(v)": "F.rms_norm(x, (n,), v)",
    "x:group_norm(4, v, v)": "F.group_norm(x, 4, v, v)",
    "x:batch_norm(v, v)": "F.batch_norm(x, None, None, v, v, True)",
    "image:group_norm(4, c, c)": "F.group_norm(image, 4, c, c)",
    "image:batch_norm(c, c)": "F.batch_norm(image, None, None, c, c, True)",
    "image:batch_norm(c, c, {mean = c, var = c})": "F.batch_norm(image, c, c, c, c)",
    "image:max_pool(2)": "F.max_pool2d(image, 2)",
    "image:max_pool(3, {stride = 2, padding = 1})": "F.max_pool2d(image, 3, 2, 1)",
    "image:avg_pool(2)": "F.avg_pool2d(image, 2)",
    "image:avg_pool(3, {stride = 1, padding = 1})": "F.avg_pool2d(image, 3, 1, 1)",
    "image:conv(filters, c)": "F.conv2d(image, filters, c)",
    "image:conv_transpose(filters, c)": "F.conv_transpose2d(image, filters, c)",
    "lf.attention(q, q, q)": "F.scaled_dot_product_attention(q, q, q)",
    "x:dropout(0.5)": "F.dropout(x, 0.5)",
    "x:linear(y, v)": "F.linear(x, y, v)",
    "x:matmul(v)": "x @ v",
}
CREATING = {
    **{
        f"lf.{name}(shape, typed)": f"torch.{name}(shape, dtype=dtype, device=on)"
        for name in ["empty", "zeros", "ones", "rand", "randn"]
    },
    "lf.full(shape, 3, typed)": "torch.full(shape, 3.0, dtype=dtype, device=on)",
    "lf.eye(n, typed)": "torch.eye(n, dtype=dtype, device=on)",
    "lf.tensor(rows, typed)": "torch.tensor(rows, dtype=dtype, device=on)",
}
INSPECTING = {
    "corner:totable()": "corner.tolist()",
    "tostring(x)": "str(x)",
    "x:shape()": "x.shape",
    "x:size(2)": "x.size(1)",
    "x:stride(1)": "x.stride(0)",
    "x:dtype()": "x.dtype",
    "x:device()": "x.device",
    "one:item()": "one.item()",
    "x[{2, 3}]": "x[1, 2].item()",
}
VIEWS = {
    "x[2]": "x[1]",
    "x[{{}, {2, 4}}]": "x[:, 1:4]",
    "x:reshape{-1}": "x.reshape(-1)",
    "x:permute{2, 1}": "x.permute(1, 0)",
    "x:transpose(1, 2)": "x.transpose(0, 1)",
    "x:narrow(1, 2, 3)": "x.narrow(0, 1, 3)",
    "x:select(2, 2)": "x.select(1, 1)",
    "x:unfold(2, 4, 2)": "x.unfold(1, 4, 2)",
    "v:expand(shape)": "v.expand(shape)",
    "x:unsqueeze(1):squeeze(1)": "x.unsqueeze(0).squeeze(0)",
}
COPIES = {
    "x:index(1, ids)": "x[ids]",
    "x:index(2, ids)": "x[:, ids]",
    "x:gather(2, picks)": "x.gather(1, picks)",
    "x:index_add(1, ids, y)": "x.index_add(0, ids, y)",
    "x:scatter(2, picks, y)": "x.scatter(1, picks, y)",
    "x:scatter_add(2, picks, y)": "x.scatter_add(1, picks, y)",
    "z[ids] = y": "z[ids] = y",
    "z[mask] = 0": "z[mask] = 0",
    "x:roll(2, 3)": "x.roll(3, 1)",
    "x:pad(2, 1, 2)": "F.pad(x, (1, 2))",
    "x:t():contiguous()": "x.t().contiguous()",
    "lf.cat({x, y}, 2)": "torch.cat([x, y], 1)",
    "lf.stack({x, y}, 1)": "torch.stack([x, y])",
    "z:copy(x)": "z.copy_(x)",
    "z:fill(1)": "z.fill_(1)",
    "x:to 'f16'": "x.half()",
    "x:to 'f64'": "x.double()",
    "x:to 'i64'": "x.long()",
    "x:to 'cpu'": "x.cpu()",
    "host:to(device)": "host.to(on)",
}
WITH_FLOATS = {**ELEMENTWISE, **REDUCTIONS, **LAYERS, **CREATING, **INSPECTING, **VIEWS, **COPIES}
# Cases that have no floats are timed once.
CASES = {"f32": {**WITH_FLOATS, **WITHOUT_FLOATS}, "bf16": WITH_FLOATS}
TORCH_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def torch_inputs(n: int, dtype: str, device: str) -> dict[str, Any]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=TORCH_DTYPES[dtype], device=device)

    side = max(math.isqrt(n) // 4 * 4, 4)
    x, picks = normal(n, n), torch.randint(n, (n, n), device=device)
    corner = x[:256, :256].clone()
    return {
        "x": x,
        "y": normal(n, n),
        "z": normal(n, n),
        "v": normal(n),
        "one": normal(1),
        "positive": x.abs() + 0.5,
        "odd": normal(n - 1, n - 1),
        "odd_v": normal(n - 1),
        "thin": normal(n * n // 17, 17),
        "image": normal(side, side, side, side),
        "filters": normal(side, side, 3, 3),
        "c": normal(side).abs(),
        "q": normal(1, 8, n, 64),
        "mask": x > 0,
        "ids": picks[0].clone(),
        "picks": picks,
        "whole": picks.int(),
        "host": x.cpu(),
        "corner": corner,
        "rows": corner.tolist(),
        "n": n,
        "shape": (n, n),
        "device": device,
    }
