"""Runs clang-tidy on all that a build compiles, on every core: tidy.py CLANG_TIDY BUILD_FOLDER."""

import json
import os
import pathlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def main(clang_tidy, build):
    commands = json.loads(pathlib.Path(build, "compile_commands.json").read_text())
    files = sorted({command["file"] for command in commands}, key=os.path.getsize, reverse=True)

    def check(file):
        command = [clang_tidy, "--quiet", "-p", build, file]
        return subprocess.run(command, capture_output=True, text=True)

    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done in pool.map(check, files):
            if done.returncode:
                failures += 1
                print(done.stdout or done.stderr, flush=True)
    print(f"clang-tidy: {len(files) - failures} of {len(files)} files are clean")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
