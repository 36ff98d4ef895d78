"""Model calls. The only importer of LiteLLM, which takes seconds to import."""

import os

# LiteLLM reads these as it is imported. Without them it downloads a price list and reads any `.env` that it finds.
for _name, _value in {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "EXPERIMENTAL_OPENAI_BASE_LLM_HTTP_HANDLER": "true",
    "REPEATED_STREAMING_CHUNK_LIMIT": "1000000",  # by default, 100 equal chunks abort a stream, such as a table's
}.items():
    os.environ.setdefault(_name, _value)
