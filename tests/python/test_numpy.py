"""Checks files against NumPy and safetensors, both ways.   test_numpy.py PATH_TO_LUNAFUSE"""

import itertools
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
WIDENED = {"i2": "i4", "u2": "i4", "u4": "i8", "u8": "i8"}
CODES = ["b1", "u1", "i1", "i4", "i8", "f2", "f4", "f8", *WIDENED]


def sample(code, shape):
    """Random bits, which reach every part of a type's range."""
    dtype = np.dtype(code)
    data = np.random.default_rng(1).bytes(dtype.itemsize * int(np.prod(shape)))
    if code == "b1":
        return np.array(np.frombuffer(data, "u1").reshape(shape) > 127)
    array = np.frombuffer(data, dtype).reshape(shape)
    return np.array(array // np.uint64(2) if code == "u8" else array)


class NumpyTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def lua(self, script):
        return subprocess.check_output([LUNAFUSE, "-e", script], cwd=self.folder, text=True)

    def test_lunafuse_reads_what_numpy_writes(self):
        np.save(self.folder / "x.npy", np.arange(6, dtype="f2").reshape(2, 3).T / 2)
        script = "local t = lf.load 'x.npy'; print(t:dtype(), #t, t[{3, 1}], t[{1, 2}])"
        self.assertEqual(self.lua(script).split(), ["f16", "3", "1.0", "1.5"])

    def test_numpy_reads_what_lunafuse_writes(self):
        self.lua("lf.save('x.npy', lf.arange(1, 6):reshape { 2, 3 }:t())")
        saved = np.load(self.folder / "x.npy", mmap_mode="r")
        self.assertEqual((saved.dtype, saved.tolist()), (np.int64, [[1, 4], [2, 5], [3, 6]]))
        self.assertEqual(saved.offset % 64, 0)

    def test_every_kind_of_file_survives_a_round_trip(self):
        shapes = [(), (5,), (0, 3), (2, 3, 40)]
        cases = list(itertools.product(CODES, shapes, "<>", "CF", [1, 2, 3]))
        for i, (code, shape, endian, order, version) in enumerate(cases):
            with (self.folder / f"{i}.npy").open("wb") as file:
                array = sample(code, shape).astype(endian + code, order=order)
                np.lib.format.write_array(file, array, (version, 0))
        self.lua(f"for i = 0, {len(cases) - 1} do lf.save(i .. '.npy', lf.load(i .. '.npy')) end")
        for i, (code, shape, *_) in enumerate(cases):
            back = np.load(self.folder / f"{i}.npy")
            expected = sample(code, shape).astype(WIDENED.get(code, code))
            self.assertEqual((back.dtype, back.shape), (expected.dtype, shape), cases[i])
            np.testing.assert_array_equal(back, expected, str(cases[i]))

    def test_pickled_arrays_are_refused(self):
        np.save(self.folder / "x.npy", np.array([{}, 1], dtype=object))
        self.assertIn("x.npy: holds pickled", self.lua("print(pcall(lf.load, 'x.npy'))"))

    def test_tables_survive_a_round_trip_between_any_formats(self):
        shapes = [(), (0, 3), (2, 3, 40)]
        arrays = {f"{code} é/{shape}": sample(code, shape) for code in CODES for shape in shapes}
        np.savez(self.folder / "stored.npz", **arrays)
        swapped = {n: a.astype(a.dtype.newbyteorder(), order="F") for n, a in arrays.items()}
        np.savez_compressed(self.folder / "deflated.npz", **swapped)
        safetensors.numpy.save_file(arrays, self.folder / "in.safetensors", {"format": "np"})
        for source in ["stored.npz", "deflated.npz", "in.safetensors"]:
            self.lua(f"""local t = lf.load '{source}'
                lf.save('a.npz', t) lf.save('b.npz', t, {{compress = true}})
                lf.save('c.safetensors', t)""")
            with np.load(self.folder / "a.npz") as a, np.load(self.folder / "b.npz") as b:
                methods = [file.zip.infolist()[0].compress_type for file in (a, b)]
                results = (
                    dict(a),
                    dict(b),
                    safetensors.numpy.load_file(self.folder / "c.safetensors"),
                )
            self.assertEqual(methods, [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            for back, (name, array) in itertools.product(results, arrays.items()):
                expected = array.astype(WIDENED.get(name[:2], name[:2]))
                self.assertEqual(back.keys(), arrays.keys())
                np.testing.assert_array_equal(back[name], expected, name, strict=True)

    def test_more_members_than_plain_zip_can_count(self):
        np.savez(self.folder / "x.npz", **{str(i): np.int32(i) for i in range(66000)})
        self.lua("lf.save('x.npz', lf.load('x.npz', {device = 'cpu'}))")
        with np.load(self.folder / "x.npz") as back:
            self.assertEqual((len(back), back["65999"]), (66000, 65999))

    def test_odd_members_leave_the_others_to_load(self):
        odd = {
            "text": "resnet",
            "objects": np.array([{}], dtype=object),
            "records": np.zeros(2, [("x", "f4")]),
            "complex": np.ones(2, "c8"),
            "date": np.datetime64("2020-01-01"),
            "seed": np.uint64(2**64 - 1),
        }
        for save in [np.savez, np.savez_compressed]:
            save(self.folder / "x.npz", a=np.ones(2), **odd, z=np.arange(3))
            self.assertEqual(self.lua("t = lf.load 'x.npz' print(#t.a, t.z[3])"), "2\t2\n")
            for name in odd:
                used = f"print(pcall(function() return lf.load('x.npz').{name} end))"
                self.assertIn(f"x.npz: '{name}': ", self.lua(used))

    def test_safetensors_reads_the_metadata(self):
        path = self.folder / "x.safetensors"
        metadata = {"format": "np", "note\0": 'a\0"é'}
        safetensors.numpy.save_file({"a": np.int8([-1])}, path, metadata)
        self.lua("""local t = lf.load 'x.safetensors'
            lf.save('x.safetensors', t) lf.save('new.safetensors', {a = t.a})""")
        for name, expected in [("x", metadata), ("new", {"format": "pt"})]:
            with safetensors.safe_open(path.with_stem(name), "np") as file:
                self.assertEqual((file.metadata(), file.get_tensor("a").dtype), (expected, np.int8))

    def test_other_archives_name_their_cause(self):
        for name, member in [("model.pt", "model/data.pkl"), ("notes.npz", "notes.txt")]:
            with zipfile.ZipFile(self.folder / name, "w") as archive:
                archive.writestr(member, "text")
        for name, cause in [
            ("model.pt", "holds a Python pickle"),
            ("notes.npz", "'notes.txt': not a .npy file"),
        ]:
            self.assertIn(f"{name}: {cause}", self.lua(f"print(pcall(lf.load, '{name}'))"))


unittest.main()
