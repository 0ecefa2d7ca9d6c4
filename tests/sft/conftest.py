import pytest


@pytest.fixture(scope="session")
def tiny():
    pytest.importorskip("peft")
    from tests.sft import tiny

    return tiny


@pytest.fixture(scope="session")
def model_folder(tiny, tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def pack_folder(tiny, tmp_path_factory):
    return tiny.save_pack(tmp_path_factory.mktemp("pack"))
