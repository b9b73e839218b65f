"""Downloads the tests' real models ahead of time, as `python -m tests.support.download_models`."""

import pytest

from tests.support.paths import REAL_DENSE, REAL_ENCODER_DECODERS, REAL_MOE, real_model

if __name__ == "__main__":
    for name in (REAL_MOE, REAL_DENSE, *REAL_ENCODER_DECODERS):
        try:
            real_model(name)
        except pytest.skip.Exception as reason:
            print(reason)  # Its tests will skip.
