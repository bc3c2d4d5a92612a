std = "lua54"
max_line_length = 100
exclude_files = { "build*/" }

-- Annotations declare functions without bodies.
files["lua/types/"] = { unused_args = false, unused = false, max_comment_line_length = false }
