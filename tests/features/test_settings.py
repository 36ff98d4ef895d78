"""Loading of trillian.yaml, and resolution of model aliases."""

import pytest

from trillian_actors import TrillianError
from trillian_actors.records.settings import Settings


@pytest.mark.parametrize(
    ("choice", "model"),
    [
        ("default:analyze,default:fast", "a/default"),
        ("default:analyze", "a/default"),
        ("cheap", "a/small"),
        ("anthropic:claude", "anthropic/claude"),
        ("ollama/llama3:8b", "ollama/llama3:8b"),
    ],
)
def test_settings_resolve_model_aliases(tmp_path, choice, model):
    assert (
        Settings(home=tmp_path, model="a/default", aliases={"fast": "a:small", "cheap": "default:fast"}).resolve(choice)
        == model
    )


def test_settings_alias_cycle_is_rejected(tmp_path):
    with pytest.raises(TrillianError, match="circular"):
        Settings(home=tmp_path, aliases={"a": "b", "b": "a"}).resolve("a")


@pytest.mark.parametrize(
    "data",
    [
        b"model: a/b\n",
        b"\xef\xbb\xbfModel: a/b\r\n\r\napi_base:\r\n",
        "model: a/b".encode("utf-16"),
        b"TRILLIAN_MODEL: a/b",
    ],
)
def test_settings_accept_common_encodings_and_environment_wins(tmp_path, data):
    (tmp_path / "trillian.yaml").write_bytes(data)
    environment = {"TRILLIAN_HOME": str(tmp_path), "OPENAI_API_KEY": "x"}
    assert Settings.load(environment).model == "a/b"
    assert Settings.load(environment | {"TRILLIAN_MODEL": "c/d"}).model == "c/d"


def test_settings_default_model_follows_api_key(tmp_path):
    assert Settings.load({"TRILLIAN_HOME": str(tmp_path), "GEMINI_API_KEY": "x"}).model.startswith("gemini/")


@pytest.mark.parametrize("text", ["model: !!bool x", "model: !!timestamp x", "sandbox: {programs: [~nobody-x/bin]}"])
def test_settings_malformed_value_raises_trillian_error(tmp_path, text):
    (tmp_path / "trillian.yaml").write_text(text)
    with pytest.raises(TrillianError, match=r"trillian\.yaml"):
        Settings.load({"TRILLIAN_HOME": str(tmp_path)})


def test_settings_unreadable_file_raises(tmp_path):
    (tmp_path / "trillian.yaml").symlink_to("trillian.yaml")
    with pytest.raises(OSError, match=r"trillian\.yaml"):
        Settings.load({"TRILLIAN_HOME": str(tmp_path)})
