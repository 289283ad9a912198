import pytest
import torch

import gpu_doubles

pytest.register_assert_rewrite("training")


def pytest_collectstart():
    """PyTorch's default seed is random, and test files draw constants when they are imported."""
    torch.manual_seed(0)


def pytest_runtest_setup():
    """What a test and its fixtures draw does not depend on the tests that ran before."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def validating_distributions():
    """`torch.compile` turns PyTorch's default off for the rest of the process."""
    torch.distributions.Distribution.set_default_validate_args(True)


@pytest.fixture(scope="session")
def doubles(tmp_path_factory):
    if not gpu_doubles.FOLDER.is_dir():
        pytest.skip("the build has no GPU runtime")
    gpu_doubles.load(tmp_path_factory.mktemp("kernels"))
    return gpu_doubles


@pytest.fixture(scope="session")
def gpt2():
    # Importing `transformers` takes seconds, which test files without it need not pay.
    import models
    from stack import Imported

    return Imported(models.gpt2(layers=3), models.token_batches(masked=True))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOPAR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
