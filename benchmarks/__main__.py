"""python -m benchmarks NAME [PART...] prints Markdown tables, and redraws its figures in docs/figures."""

import argparse
import importlib

NAMES = ["speed", "coverage", "truth", "points", "contracts", "evaluation", "width", "scaling", "published", "paper"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("parts", nargs="*", help="run only these parts of it")
    options = parser.parse_args()
    parts = importlib.import_module(f"benchmarks.{options.name}").PARTS
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{options.name} has no part {unknown.pop()}; it has {', '.join(parts)}")
    for part in options.parts or parts:
        parts[part]()
