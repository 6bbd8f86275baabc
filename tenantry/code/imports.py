"""Lists the modules that a source file can import, including imports inside functions.

Parsing every file would add 0.25 seconds to each run. Regular expressions match a superset of the import
statements, and the collector ignores a name that resolves to no module.
"""

import re
from dataclasses import dataclass

# Each pattern starts with a literal, which the regex engine finds quickly.
IMPORT_STATEMENT = re.compile(r"import\b[ \t]*(\((?:[^)#]|#.*\n)*\)|[^\n#;]*)")
FROM_CLAUSE = re.compile(r"\bfrom\b\s*(\.*)\s*([\w.]*)\s*$")
IMPORT_CALL = re.compile(r"""import(?:_module|__)\(\s*["'](\.*)([\w.]+)["']""")
PATH_CALLS = ("spec_from_file_location", "run_path", "SourceFileLoader", "exec(")
PATH_LITERAL = re.compile(r"""["']([\w./-]+\.py)["']""")


@dataclass(frozen=True)
class Imports:
    module_names: set[str]
    file_paths: set[str]  # string literals in a file that executes other files by path


def scan_imports(source: str, package: str) -> Imports:
    """Return the modules and files that `source` can load.

    Relative imports are resolved against `package`.
    """
    source = source.replace("\\\n", " ")
    names = {_resolve_relative_name(dots, name, package) for dots, name in IMPORT_CALL.findall(source)}
    for match in IMPORT_STATEMENT.finditer(source):
        line_start = source.rfind("\n", 0, match.start()) + 1
        prefix = source[line_start : match.start()]
        items = re.sub(r"#.*", "", match[1]).strip("()").split(",")
        imported_names = [item.split()[0] for item in items if item.strip()]
        if from_clause := FROM_CLAUSE.search(prefix):
            parent = _resolve_relative_name(from_clause[1], from_clause[2], package)
            names |= {parent, *(f"{parent}.{name}" for name in imported_names)}
        elif not prefix.strip() or prefix.rstrip().endswith((":", ";")):
            names.update(imported_names)
    executes_files = any(call in source for call in PATH_CALLS)
    return Imports(
        {name for name in names if name.partition(".")[0].isidentifier()},
        set(PATH_LITERAL.findall(source)) if executes_files else set(),
    )


def _resolve_relative_name(dots: str, name: str, package: str) -> str:
    if not dots:
        return name
    parent = package.rsplit(".", len(dots) - 1)[0]
    return f"{parent}.{name}" if name else parent
