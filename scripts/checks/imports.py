# SPDX-License-Identifier: GPL-2.0
"""Fails if the files of a Rust crate import each other in a cycle.

usage: python3 scripts/checks/imports.py ROOT.rs...

A file imports another if it names an item of that file. A re-export only passes a name on, so it is
followed to the file that has the item, and is no import itself.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r'//.*|\bb?\'(?:\\.|[^\'\\])\'|\'"\'|"(?:\\.|\\\n|[^"\\])*"')
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse ([^;]+);")


def flatten(tree: str) -> Iterator[Name]:
    """Yields each path of a use declaration such as a::{b, c::{self, d}}."""
    prefixes: list[Name] = [()]
    for path, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        parts = tuple(re.findall(r"\w+", path.split(" as ")[0]))
        if mark == "{":
            prefixes.append(prefixes[-1] + parts)
        elif parts:
            yield prefixes[-1] + (() if parts == ("self",) else parts)
        if mark == "}":
            prefixes.pop()


class Crate:
    """The modules of a crate that have a file, by their paths from its root."""

    def __init__(self, root: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.named: dict[Name, list[Name]] = {}
        self.exported: dict[Name, dict[str, Name]] = {}
        self.read((), root, root.parent)

    def read(self, module: Name, file: Path, folder: Path) -> None:
        """Adds a module and those below it."""
        code = NOT_CODE.sub("", file.read_text())
        self.files[module] = file
        self.named[module] = []
        self.exported[module] = {}
        for public, tree in USE.findall(code):
            if public:
                self.exported[module] |= {path[-1]: path for path in flatten(tree)}
            else:
                self.named[module] += flatten(tree)
        for path in re.findall(r"(?<![\w:$.])\w+(?:::\w+)*", USE.sub("", code)):
            if "::" in path or path in self.exported[module]:
                self.named[module].append(tuple(path.split("::")))
        for child in re.findall(r"\bmod (\w+);", code):
            self.read((*module, child), folder / f"{child}.rs", folder / child)

    def home(self, module: Name, path: Name) -> Name:
        """The module that has what `module` calls `path`, or `module` if no file here has it."""
        for index, part in enumerate(path):
            if part == "crate":
                module = ()
            elif part == "super":
                module = module[:-1]
            elif (*module, part) in self.files:
                module = (*module, part)
            elif part in self.exported[module] and self.exported[module][part][0] != part:
                return self.home(module, self.exported[module][part] + path[index + 1 :])
            elif part != "self":
                break
        return module

    def imports(self) -> dict[Path, set[Path]]:
        """The files that each file imports."""
        return {
            file: {self.files[self.home(module, path)] for path in self.named[module]} - {file}
            for module, file in self.files.items()
        }


def main() -> int:
    """Checks each crate that the arguments name."""
    status = 0
    for root in sys.argv[1:]:
        imports = Crate(Path(root)).imports()
        if not any(imports.values()):
            print(f"{root}: no file imports another, so this check has read nothing")
            status = 1
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            print("an import cycle:", " imports ".join(map(str, reversed(error.args[1]))))
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
