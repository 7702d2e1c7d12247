// Written by `amq install opencode`. It passes OpenCode's events to amq, and amq's words to the model.
import { execFile } from "node:child_process"

const HOOK = []

export const Amq = async ({ directory }) => {
  const subagents = new Set()
  const briefed = new Set()
  const failed = new Set()
  const answers = new Map() // By session: the model's latest message, and what the hook is told of it.

  const fire = (name, session, fields = {}) =>
    new Promise((resolve) => {
      const child = execFile(HOOK[0], HOOK.slice(1), { cwd: directory, timeout: 10_000 }, (_, answer) => {
        resolve(answer.startsWith("{") ? JSON.parse(answer).hookSpecificOutput?.additionalContext : undefined)
      })
      const event = { hook_event_name: name, session_id: session, cwd: directory, ...fields }
      if (subagents.has(session)) event.agent_id = session
      child.stdin.on("error", () => {})
      child.stdin.end(JSON.stringify(event))
    })

  return {
    event: async ({ event: { type, properties } }) => {
      if (type === "session.created" && properties.info.parentID) subagents.add(properties.info.id)
      if (type === "session.compacted") briefed.delete(properties.sessionID)
      if (type === "permission.asked") {
        const tool_input = { command: properties.metadata?.command ?? properties.patterns?.join("\n") }
        await fire("PermissionRequest", properties.sessionID, { tool_name: properties.permission, tool_input })
      }
      if (type === "message.updated" && properties.info.role === "assistant") {
        const { id, sessionID, tokens } = properties.info
        const size = tokens.input + tokens.output + tokens.cache.read + tokens.cache.write
        answers.set(sessionID, { ...answers.get(sessionID), id, ...(size ? { tokens: size } : {}) })
      }
      // OpenCode does not call "tool.execute.after" for a tool that failed, and may update its part more than once.
      const { part } = properties ?? {}
      if (part?.type === "tool" && part.state.status === "error" && HOOK.includes("--audit") && !failed.has(part.id)) {
        failed.add(part.id)
        await fire("PostToolUseFailure", part.sessionID, { tool_name: part.tool, tool_input: part.state.input })
      }
      if (part?.type === "text" && part.messageID === answers.get(part.sessionID)?.id) {
        answers.get(part.sessionID).words = part.text
      }
      if (type === "session.idle") {
        const { words, tokens } = answers.get(properties.sessionID) ?? {}
        answers.delete(properties.sessionID)
        // A plugin cannot keep a turn going, so amq-wake.js begins another.
        await fire("Stop", properties.sessionID, { stop_hook_active: true, last_assistant_message: words, tokens })
      }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const said = briefed.has(sessionID) ? [] : [await fire("SessionStart", sessionID)]
      briefed.add(sessionID)
      said.push(await fire("UserPromptSubmit", sessionID, { prompt: parts.map((part) => part.text ?? "").join("\n") }))
      const text = said.filter(Boolean).join("\n")
      const id = `${parts.at(-1)?.id ?? "prt_"}amq`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      const fields = { tool_name: tool, tool_input: args, tool_response: result?.output ?? result?.content }
      if (tool === "bash") fields.exit_code = result?.metadata?.exit
      const text = await fire("PostToolUse", sessionID, fields)
      if (text && Array.isArray(result?.content)) result.content.push({ type: "text", text })
      else if (text && result) result.output += `\n\n${text}`
    },
  }
}
