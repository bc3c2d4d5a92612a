#!/usr/bin/env python3
"""Writes a folder's source files as a C array of EmbeddedFile, and a depfile that lists them."""

import argparse
from pathlib import Path


def c_array(name: str, folder: Path, files: list[Path]) -> str:
    lines = ['#include "core/embedded.h"']
    entries = []
    for number, file in enumerate(files):
        data = file.read_bytes()
        array, numbers = f"file{number}", ",".join(map(str, data + bytes(1)))
        lines.append(f"static const unsigned char {array}[] = {{{numbers}}};")
        entries.append(f'{{"{file.relative_to(folder)}", (const char *){array}, {len(data)}}},')
    return "\n".join([*lines, f"const EmbeddedFile {name}[] = {{", *entries, "{0}};", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the array")
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("depfile", type=Path)
    parser.add_argument("suffixes", nargs="+")
    options = parser.parse_args()

    paths = sorted(options.folder.rglob("*"))
    files = [path for path in paths if path.suffix in options.suffixes]
    options.output.write_text(c_array(options.name, options.folder, files))
    # Folders are listed too, so that adding or removing a file rebuilds the array.
    inputs = [options.folder, *(path for path in paths if path.is_dir()), *files]
    escaped = " ".join(str(path).replace(" ", "\\ ") for path in inputs)
    options.depfile.write_text(f"{options.output}: {escaped}\n")


if __name__ == "__main__":
    main()
