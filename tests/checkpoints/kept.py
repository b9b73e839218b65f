"""Keeps the checkpoints that tests write, for later tests and later runs."""

import functools
import hashlib
import inspect
import shutil
import sys
import tempfile
from pathlib import Path

# The test environment's folder has a new name whenever its packages change.
STORE = Path(sys.prefix) / "var" / "tiny-checkpoints"
SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def kept(write):
    """Wraps a function that writes into its `folder` what its other arguments decide."""

    @functools.wraps(write)
    def copy(*args, **options):
        arguments = inspect.signature(write).bind(*args, **options)
        folder = Path(arguments.arguments.pop("folder"))
        entry = STORE / hashlib.sha256(SOURCES + repr(arguments.arguments).encode()).hexdigest()
        if not entry.exists():
            STORE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=STORE) as scratch:
                arguments.arguments["folder"] = Path(scratch, "model")
                written = write(*arguments.args, **arguments.kwargs)
                if not entry.exists():  # Another run may have been quicker.
                    written.rename(entry)
        # Plain copies, since tests edit them.
        return shutil.copytree(entry, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)

    return copy
