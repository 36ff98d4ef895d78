"""Stored fields and configuration keys. See contract_support.py for how to regenerate a snapshot."""

import pytest
from contract_support import describe_fields, find_record_classes, is_model_class, list_module_globals, load_snapshot

# The keys by which the model of each kind of configuration is recognized.
IDENTIFYING_KEYS = {
    "settings": {"mongo_uri", "retention_days"},
    "settings_document": {"projectCostBudget", "tenantCostBudget"},
    "recipe": {"engine", "promptPrefix"},
    "recipe_params": {"contextTokens", "thinking"},
    "policy": {"tools", "hosts", "network"},
    "trigger": {"cron", "maxTasksPerDay"},
    "mcp_server": {"command", "args", "url"},
}


def find_model(keys):
    [model] = {
        value
        for _, value in list_module_globals()
        if is_model_class(value) and keys <= {field.alias or name for name, field in value.model_fields.items()}
    }
    return model


def test_collections_stored_fields_match_snapshot():
    actual = {name: describe_fields(record, by_alias=False) for name, record in find_record_classes().items()}
    assert actual == load_snapshot("collections", actual)


@pytest.mark.parametrize("kind", IDENTIFYING_KEYS)
def test_configuration_keys_match_snapshot(kind):
    actual = describe_fields(find_model(IDENTIFYING_KEYS[kind]), by_alias=True)
    assert actual == load_snapshot(f"{kind}_keys", actual)
