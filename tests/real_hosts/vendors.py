"""Each vendor's streaming API: a request as one list of events, and an answer as server-sent events."""

import json
import uuid
from dataclasses import dataclass, field


@dataclass
class Event:
    """`kind` is "shown" (by the host or the person), "said" (by the model), "call" or "result"."""

    kind: str
    text: str


@dataclass
class Call:
    tool: str
    arguments: dict | str = field(default_factory=dict)


def _text(content):
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        return content.get("text") or content.get("tool_name") or ""
    return content or ""


def _id():
    return uuid.uuid4().hex[:20]


def _typed(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class Anthropic:
    path = "/v1/messages"

    def tools(self, request):
        return [tool["name"] for tool in request.get("tools", ())]

    def events(self, request):
        yield Event("shown", _text(request.get("system")))
        for message in request["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use":
                    yield Event("call", block["name"])
                elif block["type"] == "tool_result":
                    yield Event("result", _text(block.get("content")))
                else:
                    yield Event("said" if message["role"] == "assistant" else "shown", _text(block))

    def stream(self, answer):
        if isinstance(answer, Call):
            block = {"type": "tool_use", "id": f"toolu_{_id()}", "name": answer.tool, "input": {}}
            delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}, "tool_use"
        else:
            block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}, "end_turn"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{_id()}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        return _typed(
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        )


class Responses:
    """OpenAI's, as Codex speaks it. A tool in a namespace is called `namespace.name` here."""

    path = "/v1/responses"

    def tools(self, request):
        names = []
        in_input = [tool for item in request["input"] for tool in item.get("tools", ())]  # As for OpenAI's own models.
        for tool in [*request.get("tools", ()), *in_input]:
            names += [f"{tool['name']}.{inner['name']}" for inner in tool.get("tools", ())] or [tool.get("name", "")]
        return names

    def events(self, request):
        yield Event("shown", request.get("instructions", ""))
        for item in request["input"]:
            if item.get("type") in ("function_call", "custom_tool_call"):
                yield Event("call", ".".join(filter(None, (item.get("namespace"), item["name"]))))
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                yield Event("result", _text(item["output"]))
            else:
                yield Event("said" if item.get("role") == "assistant" else "shown", _text(item.get("content")))

    def stream(self, answer):
        if isinstance(answer, Call):
            namespace, _, name = answer.tool.rpartition(".")
            item = {"type": "function_call", "call_id": _id(), "name": name, "arguments": json.dumps(answer.arguments)}
            if isinstance(answer.arguments, str):  # A tool that takes free text, such as a script.
                item = {"type": "custom_tool_call", "call_id": _id(), "name": name, "input": answer.arguments}
            item |= {"namespace": namespace} if namespace else {}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
        response = {"id": f"resp_{_id()}"}
        return _typed(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        )


class Gemini:
    path = ":streamGenerateContent"

    def tools(self, request):
        return [tool["name"] for group in request.get("tools", ()) for tool in group.get("functionDeclarations", ())]

    def events(self, request):
        yield Event("shown", _text(request.get("systemInstruction", {}).get("parts")))
        for content in request["contents"]:
            for part in content["parts"]:
                if "functionCall" in part:
                    yield Event("call", part["functionCall"]["name"])
                elif "functionResponse" in part:
                    yield Event("result", "\n".join(map(str, part["functionResponse"]["response"].values())))
                else:
                    yield Event("said" if content["role"] == "model" else "shown", _text(part))

    def stream(self, answer):
        is_call = isinstance(answer, Call)
        part = {"functionCall": {"name": answer.tool, "args": answer.arguments}} if is_call else {"text": answer}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [candidate]})}\n\n"


class Chat:
    """OpenAI's chat completions, which OpenCode, Qwen Code and Copilot CLI speak."""

    path = "/v1/chat/completions"

    def tools(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", ()) if "function" in tool]

    def events(self, request):
        for message in request["messages"]:
            if message.get("tool_calls"):
                yield from (Event("call", call["function"]["name"]) for call in message["tool_calls"])
            else:
                kind = {"assistant": "said", "tool": "result"}.get(message["role"], "shown")
                yield Event(kind, _text(message["content"]))

    def stream(self, answer):
        if isinstance(answer, Call):
            function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
            call = {"index": 0, "id": f"call_{_id()}", "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, reason = {"content": answer}, "stop"
        chunk = {"id": _id(), "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        chunks = [
            chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": None}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
        ]
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


ALL = (Anthropic(), Responses(), Gemini(), Chat())
