"""The REPL, through a real terminal and through a pipe.   test_repl.py LUNAFUSE"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import pexpect

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
COMMAND = [LUNAFUSE, "--device", "cpu"]
UP, PROMPT = "\x1b[A", "lf> "


class TerminalTest(unittest.TestCase):
    def setUp(self):
        home = tempfile.TemporaryDirectory()
        self.addCleanup(home.cleanup)
        self.environment = {**os.environ, "HOME": home.name, "TERM": "xterm", "LC_ALL": "C"}
        self.start()

    def start(self, *words):
        self.repl = pexpect.spawn(
            LUNAFUSE, [*COMMAND[1:], *words], env=self.environment, encoding="utf-8", timeout=60
        )
        self.addCleanup(self.repl.close)
        self.repl.setwinsize(40, 200)
        self.banner = self.until(PROMPT)

    def until(self, text):
        self.repl.expect_exact(text)
        return re.sub(r"\x1b\[[?\d]*\w|\r", "", self.repl.before)

    def type(self, keys, prompt=PROMPT):
        """What is printed after the keys and Enter."""
        self.repl.send(keys + "\r")
        self.until("\x1b[?2004l")
        return self.until(prompt).strip()

    def leave(self):
        self.repl.send("\x04")
        self.repl.expect(pexpect.EOF)
        self.assertEqual(self.repl.wait(), 0)

    def test_banner_expressions_and_leaving(self):
        self.assertRegex(self.banner, r"^lunafuse [\d.]+ on cpu\n")
        self.assertEqual(self.type("lf.eye(2) * 3"), "[[3, 0],\n [0, 3]]\nf32 [2, 2] on cpu")
        self.assertEqual(self.type("#'é→'"), "5")
        self.assertEqual(self.type("error 'no luck'"), "stdin:1: no luck")
        self.leave()

    def test_exit_leaves(self):
        self.repl.send("exit\r")
        self.repl.expect(pexpect.EOF)
        self.assertEqual(self.repl.wait(), 0)

    def test_unfinished_lines_are_continued(self):
        self.type("local function twice(x)", ".. ")
        self.type("\treturn 2 *", ".. ")
        self.type("x end")
        self.assertEqual(self.type("twice(21)"), "42")

    def test_a_paste_runs_whole_and_its_tabs_complete_nothing(self):
        lines = ["local s\t= lf.tensor { 4, 9 }", "\t:sqrt()", "", "for i = 1, 2 do"]
        for line_end in ["\r", "\n", "\r\n"]:
            block = line_end.join([*lines, "\tprint(s[i])", "end", "#s"])
            self.assertEqual(self.type(f"\x1b[200~{block}\x1b[201~"), "2.0\n3.0\n2")

    def test_a_paste_stops_at_its_first_error(self):
        self.assertIn("stop", self.type("\x1b[200~a = 1\rerror 'stop'\ra = 2\x1b[201~"))
        self.assertEqual(self.type("a"), "1")

    def test_completion(self):
        self.type("local weights = { first = lf.ones { 2, 3 } }")
        for keys, output in [
            ("weig\t.fi\t:num\t()", "6"),
            ("lf.randp\t(1):tot\t()", "{1}"),
            ("weights.first:sum(2, { kee\t = true }):shape()", "{2, 1}"),
            ("lf.zeros({ 1 }, { dt\t = 'bf\t' }):dtype()", "bf16"),
            ("weights.first:to('bo\t'):dtype()", "bool"),
        ]:
            self.assertEqual(self.type(keys), output, keys)
        self.repl.send("lf.log\t")

        self.assertEqual(self.until("logsumexp").split()[-3:], ["log", "log1p", "log_softmax"])

    def test_completion_of_keys_and_files(self):
        home = Path(self.environment["HOME"])
        (home / "my models").mkdir()
        for name in [".hidden", "größe-1.npy", "grüße.npy"]:
            self.type(f"lf.save('{home}/my models/x.npy', lf.ones {{ {len(name)} }})")
            (home / "my models/x.npy").rename(home / "my models" / name)
        self.type("local w = { ['h.0.attn'] = lf.ones { 2 }, ['h.1'] = { { bias = 7 } } }")
        for keys, output in [
            ('w["h.0\t"]:num\t()', "2"),
            ("w['\t1'][1].b\t", "7"),
            ("'\"' .. #w[ 'h.0.a\t']", '"2'),
            (f"#lf.load('{home}/my\t\tö\t')", "11"),
            (f"#lf.load '{home}/my models/.\t'", "7"),
        ]:
            self.assertEqual(self.type(keys), output, keys)

    def test_history_is_kept_between_runs_and_consoles_side_by_side(self):
        first = self.repl
        self.start()
        self.type("'é' ..", ".. ")
        self.type("'second'")
        self.leave()
        self.repl = first
        self.type("'first'")
        self.leave()
        self.start()
        self.assertEqual(self.type(UP + UP), "ésecond")

    def test_interrupts_keep_the_state(self):
        self.type("local t = lf.ones { 2 }")
        for loop in [
            "while true do pcall(lf.exp, t) end",
            "coroutine.wrap(function() ::a:: goto a end)()",
        ]:
            self.repl.send(f"print(6 * 7) {loop}\r")
            self.until("42")
            self.repl.sendintr()
            self.assertIn("interrupted", self.until(PROMPT))
        self.type("if true then", ".. ")
        self.repl.send("half a line")
        self.until("half a line")
        self.repl.sendintr()
        self.until(PROMPT)
        self.assertEqual(self.type("t:sum():item()"), "2.0")

    def test_a_script_can_be_followed_by_the_repl(self):
        self.start("-i", "-e", "answer = 42")
        self.assertEqual(self.type("answer"), "42")


class PipeTest(unittest.TestCase):
    def piped(self, text, *words, status=0):
        done = subprocess.run(
            [*COMMAND, *words],
            input=text.encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout.decode()

    def test_no_banner_and_no_prompts(self):
        text = "\ufeff#!/usr/bin/env lunafuse\r\nx = 1\r\n  + 2\r\n\r\n-- note\r\n=x, nil\r\n-x"
        self.assertEqual(self.piped(text), "3\tnil\n-3\n")

    def test_input_of_many_blocks(self):
        rows = "".join(f"  {i},\n" for i in range(40000))
        self.assertEqual(self.piped(f"t = {{\n{rows}}}\n#t\n"), "40000\n")

    def test_an_error_ends_the_input_unless_it_is_interactive(self):
        text = "1\nerror 'no luck'\n1 +* 2\n2\nif true then"
        self.assertEqual(self.piped(text, status=1), "1\nlunafuse: stdin:1: no luck\n")
        self.assertRegex(self.piped(text, "-i"), "^1\n.*no luck\n.*near '\\*'\n2\n.*<eof>\n$")

    def test_locals_stay_locals_and_stay_shared(self):
        text = """local n, none = 0; local function bump() n = n + 1 end -- return
                  bump()
                  n = n + 10
                  bump()
                  do local inner = 1 end
                  local limit <const> = 5; return limit -- return
                  limit = 6
                  n, none, inner, limit, _G.n
                  local print, type = 1, 2
                  { type }"""
        self.assertEqual(
            self.piped(text, "-i").splitlines(),
            [
                "5",
                "stdin:1: attempt to assign to const variable 'limit'",
                "12\tnil\tnil\t5\tnil",
                "{2}",
            ],
        )
        self.assertIn("t is closed after", self.piped("local t <close> = lf.ones { 1 }"))

    def test_an_error_keeps_the_locals_from_before_it(self):
        text = """local n = 0 local function bump() n = n + 1 end for i = 1, 2 do error 'a' end
                  bump()
                  local s = 'local a b' local t = lf.ones {
                    2 }:sum() error(s) local never = 1
                  n, i, s, t:item(), never"""
        self.assertEqual(
            self.piped(text, "-i").splitlines(),
            ["stdin:1: a", "stdin:2: local a b", "1\tnil\tlocal a b\t2.0\tnil"],
        )

    def test_exit_and_quit_leave_unless_they_are_defined(self):
        for word in ["exit", "quit", "exit()", "quit ()\r"]:
            self.assertEqual(self.piped(f"exits = 1\nexits\n{word}\n2"), "1\n")
        self.assertEqual(self.piped("local exit = 1\nexit\n2"), "1\n2\n")

    def test_globals_with_standard_names_break_nothing(self):
        text = "type, table, next = 'f16', 1, 2\n{ lf.zeros({ 1 }, { dtype = type }):softmax(1) }"
        self.assertEqual(self.piped(text), "{<f16 [1] on cpu: [1]>}\n")

    def test_tables_are_readable(self):
        text = """t = { 1, 'a\\n', w = lf.ones { 2, 2 }, b = lf.arange(1, 2), [0.5] = lf.relu }
                  t.t = t
                  t
                  gone = lf.ones { 1 } gone:free()
                  { gone, {} }"""
        self.assertEqual(
            self.piped(text).splitlines(),
            [
                "{",
                "  1,",
                '  "a\\n",',
                "  [0.5] = function lf.relu,",
                "  b = <i64 [2] on cpu: [1, 2]>,",
                "  t = <cycle>,",
                "  w = <f32 [2, 2] on cpu>,",
                "}",
                "{<a tensor that is gone>, {}}",
            ],
        )
        self.assertIn("200, ... 800 more", self.piped("lf.arange(1, 1000):totable()"))

    def test_help(self):
        page = self.piped("help(lf.matmul)")
        for part in ["lf.matmul(a, b, options?) -> Tensor", "precision", "Example:\n  local m"]:
            self.assertIn(part, page)
        self.assertEqual(self.piped("help 'lf.matmul'"), page)
        self.assertRegex(self.piped("help()"), "Matrix products +matmul linear")
        self.assertEqual(self.piped("help"), self.piped("help()"))

    def test_the_last_result_is_kept(self):
        text = "lf.ones { 2 }:sum():item(), 9\nx = 5\nprint(_)\nnil\n_ * 3\n_ + 1"
        self.assertEqual(self.piped(text).split(), ["2.0", "9", "2.0", "nil", "6.0", "7.0"])

    def test_misspellings_get_the_nearest_name(self):
        for line, meant in [
            ("lf.mamtul(t, t)", "matmul"),
            ("t:reshpe { 1 }", "reshape"),
            ("t:view { 1 }", "reshape"),
            ("t:sum(1, { keepdims = true })", "keepdim"),
            ("t:var { corection = 0 }", "correction"),
            ("t:matmul(t, { engine = 'cuBLAS' })", "cublas"),
            ("lf.ones({ 1 }, { dtype = 'float32' })", "f32"),
            ("t:to 'bfloat16'", "bf16"),
            ("weigths + 1", "weights"),
            ("randn { 2 }", "lf.randn"),
            ("math.sqr(2)", "sqrt"),
            ("help 'sofmax'", "softmax"),
        ]:
            output = self.piped(f"local t, weights = lf.ones {{ 1 }}, 1\n{line}", status=1)
            self.assertIn(f"; did you mean '{meant}'?", output)
        self.assertEqual(self.piped("lf.frobnicate, lf.ones { 1 }.frobnicate"), "nil\tnil\n")

    def test_a_script_as_windows_saves_it(self):
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "größe 模型.lua")
            script.write_bytes("\ufeffprint [[é\r\nb]]\r\nprint(...)\r\n".encode())
            self.assertEqual(self.piped("", str(script), "ü"), "é\nb\nü\n")

    def test_an_interrupted_script_dies_of_the_signal(self):
        code = "print 'started' while true do pcall(lf.ones, { 1 }) end"
        with pexpect.spawn(LUNAFUSE, [*COMMAND[1:], "-e", code], encoding="utf-8") as script:
            script.expect("started")
            script.sendintr()
            script.expect("lunafuse: interrupted")
            script.wait()
        self.assertEqual(script.signalstatus, signal.SIGINT)


# A job in the background ignores the signal, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
unittest.main()
