"""What each host needs in a new HOME to run against the scripted model, with no account."""

import json

KEY = "dummy-key-for-the-scripted-model"


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def claude(home, url):
    _write(home / ".claude.json", {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}})
    _write(home / ".claude/settings.json", {"permissions": {"defaultMode": "default"}})
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def codex(home, url):
    settings = f"""
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
"""
    _write(home / ".codex/config.toml", settings)
    return {"SCRIPTED_KEY": KEY}


def gemini(home, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    _write(home / ".gemini/settings.json", settings)
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}


def opencode(home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"scripted": {}},
    }
    settings = {"model": "local/scripted", "provider": {"local": provider}, "autoupdate": False}
    settings["permission"] = {"bash": "ask"}  # As the other hosts do by default.
    _write(home / ".config/opencode/opencode.json", settings)
    # Before it loads a plugin it tries to fetch a package of types, for over a minute unless npm is offline.
    return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}


def qwen(home, url):
    settings = {
        "security": {"auth": {"selectedType": "openai"}},
        "ui": {"enableFollowupSuggestions": False},  # These would be requests that are no turns.
        "memory": {"enableManagedAutoMemory": False},
        "tools": {"approvalMode": "default"},  # Its auto mode needs a model that can judge.
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    _write(home / ".qwen/settings.json", settings)
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "scripted"}


def copilot(home, url):
    return {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_MODEL": "scripted"}


HOSTS = {set_up.__name__: set_up for set_up in (claude, codex, gemini, opencode, qwen, copilot)}
