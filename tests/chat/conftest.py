import pytest

from streamfold._client.chat import writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.jsonl"


@pytest.fixture
def ledger(tmp_path):
    """Each run of the refund tool adds a line here."""
    return tmp_path / "refunds.txt"


@pytest.fixture(params=["memory", "file"])
def store(request, path):
    return path if request.param == "file" else None


@pytest.fixture
def quick_writer(monkeypatch):
    monkeypatch.setattr(writer, "INTERVAL", 0.02)
