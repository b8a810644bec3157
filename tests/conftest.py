import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("XLNET_ERNIE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set XLNET_ERNIE_DATA to the folder of public data sets")
    return Path(folder).resolve()
