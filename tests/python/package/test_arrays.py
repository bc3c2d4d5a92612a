"""Arrays of each framework that is installed, on the default device if the framework can use it."""

import importlib.util
import sys
import unittest
import weakref

import lunafuse
import numpy as np

LAYER = "lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end)"
ON_GPU = lunafuse.Runtime().device != "cpu"


def needs(name, gpu=False):
    found = importlib.util.find_spec(name) and (ON_GPU or not gpu)
    return unittest.skipUnless(found, f"needs {name}" + " and a GPU" * gpu)


class Framework:
    """The tests that all share. A subclass says how to make, read and locate its arrays."""

    dtypes = ("float16", "float32", "float64", "int32", "int64", "int8", "uint8", "bool")
    read = staticmethod(np.asarray)

    def setUp(self):
        self.runtime = lunafuse.Runtime()
        self.addCleanup(self.runtime.close)
        self.eval = self.runtime.eval

    def test_the_founding_layer(self):
        random = np.random.default_rng(1)
        x, w, b = (random.standard_normal(s, "f4") for s in [(128, 10), (10, 5), (5,)])
        y = self.eval(LAYER)(self.make(x), self.make(w).T, self.make(b))
        self.assertIs(type(y), type(self.make(x)))
        self.runtime.close()  # which the result outlives
        np.testing.assert_allclose(self.read(y), np.maximum((x @ w + b - 2) * 1.5, 0), atol=1e-5)

    def test_nothing_is_copied(self):
        for dtype in self.dtypes:
            array = self.make(np.eye(2, 3).astype(dtype))
            view = self.eval("(...):reshape{6}", array)
            self.assertEqual((self.address(view), view.dtype), (self.address(array), array.dtype))
            np.testing.assert_array_equal(self.read(view), [1, 0, 0, 0, 1, 0])

    def test_views_empty_arrays_and_scalars(self):
        values = np.arange(12, dtype="f4").reshape(3, 4)
        results = self.eval(
            "local t, none = ... return t:t()[{{2, 3}}], t[1]:expand{2, 4}, t:sum(), none * 2",
            self.make(values),
            self.make(values[:0]),
        )
        expected = [values.T[1:3], np.array([values[0]] * 2), np.float32(66), values[:0]]
        for result, right in zip(results, expected, strict=True):
            np.testing.assert_array_equal(self.read(result), right, strict=True)

    def test_arrays_in_tables_and_callbacks(self):
        x, seen = self.make(np.ones(3, "f4")), []
        code = "local p, f = ... return {y = {f(p.layer.w * 2) + 1}}"
        result = self.eval(code, {"layer": {"w": x}}, lambda t: seen.append(type(t)) or t * 3)
        self.assertEqual(seen, [type(x)])
        np.testing.assert_array_equal(self.read(result["y"][0]), [7, 7, 7])

    def test_a_dtype_that_lunafuse_lacks(self):
        for dtype in ["complex64", "int16"]:
            array = self.make(np.ones(2, dtype))
            self.assertRaisesRegex(lunafuse.ArgumentError, dtype, self.eval, "", array)


class Mutable(Framework):
    def test_a_script_writes_through_strides(self):
        array = self.make(np.zeros((2, 4), "f4"))
        self.eval("(...):fill(1)", array[:, ::2])
        np.testing.assert_array_equal(self.read(array), [[1, 0, 1, 0]] * 2)


class NumPyTest(Mutable, unittest.TestCase):
    make = staticmethod(np.array)

    def address(self, array):
        return array.ctypes.data

    def test_an_array_lives_as_long_as_a_script_has_it(self):
        kept, passed = np.full(4, 2.0), np.ones(4)
        alive = [weakref.ref(kept), weakref.ref(passed)]
        self.eval("local a, b = ... kept = a[{{2, 3}}] return (a + b):sum():item()", kept, passed)
        del kept, passed
        self.assertEqual([ref() is None for ref in alive], [False, True])
        self.assertEqual(self.eval("kept:sum():item()"), 4)
        self.runtime.close()
        self.assertIsNone(alive[0]())

    def test_a_view_of_an_array_outlives_the_runtime(self):
        array = np.arange(4.0)
        alive, view = weakref.ref(array), self.eval("(...)[{{2, 3}}]", array)
        del array
        self.runtime.close()
        self.assertEqual(view.tolist(), [1, 2])
        del view
        self.assertIsNone(alive())

    def test_what_is_refused(self):
        frozen = np.ones(2)
        frozen.flags.writeable = False
        self.assertRaisesRegex(
            lunafuse.ScriptError, "for reading", self.eval, "(...):fill(0)", frozen
        )
        self.assertFalse(self.eval("...", frozen).flags.writeable)
        self.assertRaisesRegex(ValueError, "negative", self.eval, "", frozen[::-1])
        self.assertRaisesRegex(ValueError, "object", self.eval, "", np.array([None]))
        if "ml_dtypes" not in sys.modules:  # which gives NumPy a bf16
            self.assertRaisesRegex(
                ValueError, "cannot hold.*bf16", self.eval, "(...):to 'bf16'", frozen
            )

    def test_scalars_are_numbers(self):
        self.assertEqual(self.eval("...", np.float32(0.5), np.int8(3), np.True_), (0.5, 3, True))

    def test_the_kind_when_no_array_goes_in(self):
        tensor = self.eval("lf.arange(1, 3):to 'cpu'")
        self.assertIs(type(self.eval("... * 2", tensor)), lunafuse.Tensor)
        self.assertIs(type(self.eval("lf.add(...)", tensor, np.arange(3))), np.ndarray)
        self.assertFalse(
            np.shares_memory(np.from_dlpack(tensor, copy=True), np.from_dlpack(tensor))
        )
        self.assertEqual(np.asarray(tensor).tolist(), [1, 2, 3])
        with lunafuse.Runtime("cpu", arrays=np.ndarray) as runtime:
            self.assertEqual(runtime.eval("lf.arange(1, 3)").dtype, np.int64)

    def test_any_producer_of_dlpack_even_an_old_one(self):
        class Old:
            array = np.arange(3.0)
            __dlpack_device__ = array.__dlpack_device__

            def __dlpack__(self, stream=None):
                return self.array.__dlpack__()

        self.assertEqual(self.eval("... + 1", Old()).tolist(), [1, 2, 3])

    def test_an_array_on_another_device(self):
        class Elsewhere:
            __dlpack__ = None

            def __dlpack_device__(self):
                return 2, 7

        self.assertRaisesRegex(ValueError, "on cuda:7, and the runtime", self.eval, "", Elsewhere())


@needs("torch")
class PyTorchTest(Mutable, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.torch = importlib.import_module("torch")

    def make(self, values):
        return self.torch.tensor(values, device="cuda" if ON_GPU else "cpu")

    def read(self, tensor):
        return tensor.cpu().numpy()

    def address(self, tensor):
        return tensor.data_ptr()

    def test_parameters_and_narrow_floats(self):
        torch = self.torch
        for dtype in [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]:
            weight = torch.nn.Parameter(self.make(np.array([1, -0.5])).to(dtype))
            result = self.eval("local w = ... return (w * 3):to(w:dtype())", weight)
            self.assertEqual((result.float().tolist(), result.dtype), ([3, -1.5], dtype))

    def test_the_first_array_decides_the_kind(self):
        tensor, array = self.torch.ones(2), np.ones(2, "f4")
        self.assertIs(type(self.eval("lf.add(...)", tensor, array)), self.torch.Tensor)
        self.assertIs(type(self.eval("lf.add(...)", array, tensor)), np.ndarray)

    def test_tensors_that_have_no_plain_memory(self):
        negated = self.torch.tensor([1j]).conj().imag
        for tensor in [self.torch.ones(2, device="meta"), self.torch.eye(2).to_sparse(), negated]:
            self.assertRaisesRegex(
                lunafuse.ArgumentError, "cannot use a Tensor", self.eval, "", tensor
            )

    @needs("torch", gpu=True)
    def test_work_is_in_the_order_of_the_current_stream(self):
        torch, double = self.torch, self.eval("function(x) return x * 2 end")
        x = torch.zeros(1 << 20, device="cuda")
        double(x)
        for value, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()] * 2):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)
                self.assertEqual((double(x.fill_(value)) + 1).min().item(), 2 * value + 1)

    @needs("torch", gpu=True)
    def test_a_graph_that_is_being_captured_is_refused(self):
        x = self.torch.ones(2, device="cuda")
        with self.torch.cuda.graph(self.torch.cuda.CUDAGraph()):
            self.assertRaisesRegex(ValueError, "use lf.capture", self.eval, "... * 2", x + 1)

    @needs("torch", gpu=True)
    def test_the_wrong_device(self):
        x = self.torch.ones(2, device="cuda")
        self.assertRaisesRegex(lunafuse.Error, "cuda:0.*cpu", self.eval, "lf.add(...)", x, x.cpu())
        with lunafuse.Runtime("cpu") as runtime:
            self.assertRaisesRegex(ValueError, "the runtime is on cpu", runtime.eval, "", x)


@needs("cupy", gpu=True)
class CuPyTest(Mutable, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.cupy = importlib.import_module("cupy")
        cls.make, cls.read = map(staticmethod, [cls.cupy.array, cls.cupy.asnumpy])

    def address(self, array):
        return array.data.ptr

    def test_work_is_in_the_order_of_the_current_stream(self):
        cupy, double = self.cupy, self.eval("function(x) return x * 2 end")
        for value in range(3):
            with cupy.cuda.Stream(non_blocking=True):
                x = cupy.zeros(1 << 26, "f4")
                for _ in range(20 * value):
                    x += 1
                self.assertEqual(float(double(x)[-1]), 40 * value)


@needs("jax")
class JAXTest(Framework, unittest.TestCase):
    dtypes = ("float16", "float32", "int32", "int8", "uint8", "bool")

    @classmethod
    def setUpClass(cls):
        cls.jax = importlib.import_module("jax")

    def make(self, values):
        return self.jax.numpy.array(values, device=None if ON_GPU else self.jax.devices("cpu")[0])

    def address(self, array):
        return array.unsafe_buffer_pointer()

    def test_a_script_cannot_write_to_one(self):
        array = self.make(np.ones(2))
        self.assertRaisesRegex(
            lunafuse.ScriptError, "for reading", self.eval, "(...):fill(0)", array
        )


if __name__ == "__main__":
    unittest.main()
