"""Loopback servers that speak the providers' native formats and enforce their documented rules.

The rules come from the providers' documentation and error messages, not from the code under test.
"""

from helpers.provider_servers.anthropic import AnthropicServer
from helpers.provider_servers.base import Fault, FaultyReply, NativeRequest, ProviderServer
from helpers.provider_servers.bedrock import BedrockServer
from helpers.provider_servers.chat_completions import MistralServer, OpenAIChatServer, OpenRouterServer, StrictServer
from helpers.provider_servers.gemini import GeminiServer
from helpers.provider_servers.ollama import OllamaServer
from helpers.provider_servers.responses import OpenAIResponsesServer

SERVER_CLASSES: list[type[ProviderServer]] = [
    AnthropicServer,
    BedrockServer,
    GeminiServer,
    MistralServer,
    OllamaServer,
    OpenAIChatServer,
    OpenAIResponsesServer,
    OpenRouterServer,
    StrictServer,
]

__all__ = [
    "SERVER_CLASSES",
    "AnthropicServer",
    "BedrockServer",
    "Fault",
    "FaultyReply",
    "GeminiServer",
    "MistralServer",
    "NativeRequest",
    "OllamaServer",
    "OpenAIChatServer",
    "OpenAIResponsesServer",
    "OpenRouterServer",
    "ProviderServer",
    "StrictServer",
]
